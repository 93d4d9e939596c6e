"""Executables, and the caches that make their later runs cheap."""
