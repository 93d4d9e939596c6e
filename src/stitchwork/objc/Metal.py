"""The part of Metal that MPSGraph and MPS programs use. It has Foundation's names too."""
