"""A study as a graph of cached steps: the steps, the planner, the Dagster adapter and bundles."""
