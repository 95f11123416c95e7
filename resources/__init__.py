"""Dagster resources: the GPU, the encoder store and the warehouse."""
