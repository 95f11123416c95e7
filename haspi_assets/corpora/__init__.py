"""Labelled texts: readers, splits and groups."""
