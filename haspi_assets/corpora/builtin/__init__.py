"""The corpora and word lists that a study can name."""
