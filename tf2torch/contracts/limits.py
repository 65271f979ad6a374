"""The sizes past which a model file is refused. Real models stay far below them."""

MOST_NODES = 500_000  # in the file, and again with every function inlined
MOST_EDGES = 5_000_000  # with every function inlined
MOST_NESTING = 64  # functions, conds and loops inside one another
MOST_NAME_LENGTH = 1024  # of a node, with its scopes
MOST_CONSTANT_BYTES = 1 << 30  # of one that a few bytes declare, or that folding makes
MOST_ARCHIVE_RATIO = 200  # unpacked size of a .keras file over its packed size
MOST_KERAS_LAYERS = 10_000
