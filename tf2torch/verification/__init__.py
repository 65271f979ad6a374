"""Compare written files with TensorFlow running the original nodes."""
