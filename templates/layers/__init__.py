"""Layers and functions that are copied into a generated module when it uses them."""
