"""What rounding can explain, worked out by running a program again in float64."""
