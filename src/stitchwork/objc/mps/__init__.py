"""The classes of Metal Performance Shaders."""
