"""Models of which only the scores for texts are known."""
