"""Group a flat module's steps into classes and containers, and name them."""
