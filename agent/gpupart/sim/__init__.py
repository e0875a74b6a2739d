"""Simulated machines. They stand below the vendor bindings, so production code is what runs."""
