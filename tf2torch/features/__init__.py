"""The stage that touches strings, split from the network. See docs/features.md."""
