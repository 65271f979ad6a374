"""How each op on strings is lifted. These ops are known only to the feature stage."""
