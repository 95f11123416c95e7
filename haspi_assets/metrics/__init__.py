"""Metrics as plain functions over arrays and frames."""
