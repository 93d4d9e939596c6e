"""Stitchwork against its peers: `python -m benchmarks --help`.

To add a benchmark, write a `Workload` under `workloads/` and list it in `rows.py`.
"""
