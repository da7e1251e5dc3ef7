"""Several ranks in one process."""
