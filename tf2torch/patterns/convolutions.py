"""Fold the other spellings of convolutions and pools."""

from tf2torch.patterns.matcher import Rule

RULES: list[Rule] = []
