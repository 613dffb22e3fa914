"""The gallery. Each example is a script: `python examples/<name>.py`."""
