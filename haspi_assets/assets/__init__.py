"""Dagster assets. Each stage loads its inputs, calls one function and hands back the result."""
