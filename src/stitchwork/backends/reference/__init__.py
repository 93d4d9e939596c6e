"""A NumPy interpreter of the unoptimized lowering, in float64."""
