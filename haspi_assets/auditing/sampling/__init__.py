"""Choosing which rows of a log to label."""
