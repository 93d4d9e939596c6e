"""The same program for Stitchwork, from an ONNX file."""

import sys

import numpy as np

import stitchwork as sw

model, device, results_file, *feed_files = sys.argv[1:]
executable = sw.from_onnx(model).compile(device)
results = [np.asarray(y) for y in executable(*map(np.load, feed_files))]
print("done", flush=True)
np.savez(results_file, *results)
