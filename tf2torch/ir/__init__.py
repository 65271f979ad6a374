"""The layer graph: values, nodes, symbolic sizes and symbolic weights."""
