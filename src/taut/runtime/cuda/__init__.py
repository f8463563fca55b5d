"""Runs plans on NVIDIA's GPUs. Everything is queued on the legacy default stream, as in PyTorch and CuPy."""
