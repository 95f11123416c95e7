"""Handing a study to another person, and repeating theirs."""
