"""A backend executes a graph. Each is one function in `registry` that returns a `Backend`."""
