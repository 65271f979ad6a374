"""Choose the inputs and outputs that the author of a graph would."""
