"""LLVM IR with explicit vectors, run by a pool of native threads."""
