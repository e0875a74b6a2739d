"""NVIDIA MIG, through pynvml."""
