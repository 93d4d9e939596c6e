"""One file per family. An op's function, shape rule, gradient and lowering sit together."""
