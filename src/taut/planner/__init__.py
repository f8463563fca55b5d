"""Cuts a graph of known shapes into kernels and library calls."""
