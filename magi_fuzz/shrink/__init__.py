"""Makes a failing program as small as it can be. Reductions only propose; the shrinker alone accepts."""
