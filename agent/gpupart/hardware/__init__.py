"""Reads and changes GPUs. Decides nothing."""
