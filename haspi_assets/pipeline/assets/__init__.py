"""The Dagster adapter: assets, checks, jobs and runs, all made from steps."""
