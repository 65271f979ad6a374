"""Rewrite sparse and ragged idioms of a TensorFlow graph as ops on padded rows."""
