"""Measures of a model's explanations."""
