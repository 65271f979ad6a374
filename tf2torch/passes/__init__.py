"""Simplify the layer graph and lay it out channels first."""
