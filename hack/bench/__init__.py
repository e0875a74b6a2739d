"""Benchmarks. They run in the lab, on simulated GPUs."""
