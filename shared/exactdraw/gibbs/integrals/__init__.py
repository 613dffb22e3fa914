"""Ways to integrate sites out of a model in closed form, and to draw them back."""
