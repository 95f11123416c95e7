"""The study file, the cells it stands for, and their fingerprints."""
