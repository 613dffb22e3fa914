"""Timings beside peers, and of every public member. Run `python -m benchmarks --help`."""
