"""The Classifier that every arm ends in, and the ways to fit one."""
