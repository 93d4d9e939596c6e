"""Scripts to run and to read. The benchmarks borrow their ResNets."""
