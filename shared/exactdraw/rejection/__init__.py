"""Rejection sampling in a few dimensions, with a learned bound and a learned proposal.

`sampler` holds `rejection`, `fitting` holds `learn_proposal`, and `chain` holds the Markov step of
the `Rejection` kernel. Shapes are written with n points, d dimensions and K mixture components.
"""
