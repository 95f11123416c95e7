"""Speed, always as a ratio to a peer in the same run. Start one with `python -m benchmarks.NAME`."""
