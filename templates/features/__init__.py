"""What net_features.py is made of. It may need torch and a hashing library, and no more."""
