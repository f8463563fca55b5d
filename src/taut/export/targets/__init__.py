"""One module for each format: its table of kernels, and the code that writes a lowered graph."""
