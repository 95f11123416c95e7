"""The figures that assets and the report show."""
