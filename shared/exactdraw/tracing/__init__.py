"""A host's computation as a graph, and what can be proved from its operations."""
