"""Metal Performance Shaders. It has Metal's and Foundation's names too."""
