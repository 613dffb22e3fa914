"""Gibbs samplers derived from a model: its conditionals, the moves on them, and the planner."""
