"""Turns a program into one native function, which holds its loops and sequences its kernels and library calls."""
