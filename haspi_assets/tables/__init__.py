"""Reading a user's table, from a file or a frame. Nothing here knows what its columns mean."""
