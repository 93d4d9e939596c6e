"""The computations that are timed, one file per family."""
