"""Heads that are fitted on an encoder which is not trained."""
