"""An audit of a frame, by the functions that the steps use, with no home and no Dagster."""
