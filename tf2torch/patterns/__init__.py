"""Fold blocks of primitive ops into single layers."""
