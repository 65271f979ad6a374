"""Jinja skeletons, and the Python definitions that are copied into generated files."""
