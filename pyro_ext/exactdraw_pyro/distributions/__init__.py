"""Pyro distributions."""
