"""The manual, and the script that builds its API reference."""
