"""Watchers of the world outside the graph. They are handed what they need and import no haspi_assets."""
