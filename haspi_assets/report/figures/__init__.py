"""The plots that assets show in Dagster's UI: Vega-Lite charts, stored as PNG."""
