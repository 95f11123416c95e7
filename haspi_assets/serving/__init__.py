"""Loading, using and exporting a trained model."""
