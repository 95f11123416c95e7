"""Cells, fingerprints, planning and building. It knows no step by name."""
