"""The classes of MPSGraph. `families/` has the ops."""
