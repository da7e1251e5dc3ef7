"""From a failing case to a minimal one, its origin, and whether it is a fault that is already known."""
