"""ONNX models as ordinary graphs. Only `backend` is public here; `sw.from_onnx` is the way in."""
