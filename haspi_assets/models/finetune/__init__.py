"""Training an encoder, with or without an extra loss."""
