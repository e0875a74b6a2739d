"""The Kubernetes side. It knows nothing of hardware or of the engine."""
