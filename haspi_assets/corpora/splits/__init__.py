"""Seeded splits, folds and samples of documents."""
