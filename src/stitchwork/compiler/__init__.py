"""The passes, one per file; the plan they make; and what a back end must provide."""
