"""The model gallery. Run a script with `python -m examples.<name> --host numpyro`."""
