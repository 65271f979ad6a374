"""Find a graph's loss, optimiser and initialisers."""
