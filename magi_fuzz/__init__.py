"""A fuzzer for PyTorch compiler passes."""
