"""Seeing inside an executable: what its steps are, and how long they take."""
