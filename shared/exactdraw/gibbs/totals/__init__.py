"""Moves for discrete sites that sums or hard constraints tie to each other."""
