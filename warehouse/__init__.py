"""A home's files: immutable artefacts, manifests and DuckDB snapshots."""
