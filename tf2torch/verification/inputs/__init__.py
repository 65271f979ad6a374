"""Inputs to compare on, beyond the first made-up ones."""
