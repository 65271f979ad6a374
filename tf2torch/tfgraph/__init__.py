"""TensorFlow's own graph: its nodes, walks over them, and inlining."""
