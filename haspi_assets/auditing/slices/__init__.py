"""Finding the documents that a model errs on, where nobody listed them as a group."""
