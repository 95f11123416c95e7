"""What can be said about a study, decided once, as data. The package `report` puts it into sentences."""
