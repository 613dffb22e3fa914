"""A user's model as sites, factors and terms of a log density, and its structure."""
