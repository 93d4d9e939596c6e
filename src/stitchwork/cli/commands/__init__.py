"""One file for each command. A docstring is its help, in Markdown."""
