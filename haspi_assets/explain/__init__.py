"""Explainers: how much each token adds to a score."""
