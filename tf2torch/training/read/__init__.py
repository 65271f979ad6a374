"""Find a model's losses, optimisers and initialisers."""
