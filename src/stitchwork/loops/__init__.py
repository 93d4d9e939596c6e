"""Element types, integer and scalar expressions, kernels, and their NumPy evaluator."""
