"""Read the bytecode of Lambda layers, of any Python, without running it."""
