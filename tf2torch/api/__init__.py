"""The public functions, and the files that they write."""
