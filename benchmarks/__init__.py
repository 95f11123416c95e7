"""Speed, memory and the simulation of verdicts. Start one with `python -m benchmarks.NAME`."""
