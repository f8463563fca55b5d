"""From a program over CuPy's arrays to one native function, which runs on the host and queues work on the GPU."""
