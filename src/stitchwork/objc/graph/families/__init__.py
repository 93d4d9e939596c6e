"""The selectors that add ops to a graph, as tables. `recording.py` says how a row is called."""
