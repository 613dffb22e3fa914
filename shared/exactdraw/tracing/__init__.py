"""A host's computation as a graph, and which of its elements depend on which."""
