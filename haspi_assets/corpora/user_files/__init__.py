"""What the columns of a user's table mean: documents, labels, scores and rationales."""
