"""Kernels as LLVM IR: one table of operations, and a loop schedule for each kind of processor."""
