"""Results for people, read from the warehouse: the page, and the terminal's summary."""
