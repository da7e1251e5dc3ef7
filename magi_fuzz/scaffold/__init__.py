"""What `magi-fuzz init` writes into a project."""
