"""Limits on size. Each is checked before the work that it guards starts. docs/data.md lists them."""

FILE_BYTES = 2_000_000_000
"""Of one table, after decompression."""
ROWS = 5_000_000
TEXT_CHARACTERS = 5_000_000
LABELS = 200
GROUPS = 200
STUDY_FILE_BYTES = 1_000_000
"""Also with its aliases expanded."""
STUDY_DEPTH = 50
GRID = 100
"""Of seeds, of λ and of folds."""
