"""Sound passes over the kernel IR, written on its mutator."""
