"""The definitions that are copied into a generated training script."""
