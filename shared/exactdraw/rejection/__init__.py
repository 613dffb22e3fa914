"""Rejection sampling in a few dimensions, with a learned bound and a learned proposal."""
