"""The dtypes that a program may hold."""

from __future__ import annotations

# Simplest first: the shrinker moves towards the front.
DTYPES = ("float32", "int64", "float64", "float16", "bfloat16", "int32", "int16", "int8", "uint8", "bool")
FLOATS = ("float32", "float64", "float16", "bfloat16")
INTEGERS = ("int64", "int32", "int16", "int8", "uint8")
