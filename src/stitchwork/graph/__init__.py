"""Graphs, their tensors and nodes, and what an op must provide."""
