"""From scores to verdicts: thresholds, calibration, and the card that stores them."""
