"""One folder per device: what it claims, how it builds code, and how it launches it."""
