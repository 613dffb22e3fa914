"""What the pilot run learns about a block, computed in NumPy between compiled evaluations."""
