"""Results for people: figures and terminal tables."""
