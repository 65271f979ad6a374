"""Print the layer graph as Python source."""
