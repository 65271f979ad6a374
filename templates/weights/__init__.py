"""The definitions that are copied into a generated weight script."""
