"""From text to tokens, batches and cached features."""
