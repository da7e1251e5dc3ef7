"""Where cases come from, and which comes next."""
