"""Lift a TfModel into the layer graph."""
