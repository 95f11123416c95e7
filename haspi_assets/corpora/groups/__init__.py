"""Which groups a document belongs to, and swapping the terms that name them."""
