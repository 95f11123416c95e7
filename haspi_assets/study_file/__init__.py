"""The study file: its schema, loading, and the built-in studies."""
