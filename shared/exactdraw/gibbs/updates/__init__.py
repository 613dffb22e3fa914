"""Markov steps on some sites of a model, one algorithm in each file."""
