"""Keras files, and Keras models in memory."""
