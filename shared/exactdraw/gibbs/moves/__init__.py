"""Markov moves that leave the posterior of a `Model` invariant, one kind to a file."""
