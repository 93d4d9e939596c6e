"""Compiled plans in the disk cache, so that a new process skips the passes and code generation."""
