"""Move stored tensors from one conversion of a model to another."""
