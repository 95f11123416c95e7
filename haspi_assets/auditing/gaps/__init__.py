"""Gaps between a group and the rest: their registry, their sizes and their tests."""
