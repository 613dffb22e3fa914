"""Nested tuples and dicts of arrays."""

from collections.abc import Callable
from typing import Any


def tree_map(fn: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """`tree` with `fn` applied to each leaf and to the same leaf of the `others`. None stays."""
    if isinstance(tree, tuple):
        children = [tree_map(fn, *group) for group in zip(tree, *others, strict=True)]
        return tuple.__new__(type(tree), children)
    if isinstance(tree, dict):
        return {key: tree_map(fn, tree[key], *(other[key] for other in others)) for key in tree}
    return None if tree is None else fn(tree, *others)


def leaves(tree: Any) -> list[Any]:
    """The leaves of `tree`, in the order in which `tree_map` visits them."""
    if not isinstance(tree, tuple | dict):
        return [] if tree is None else [tree]
    found = []
    for child in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(child, tuple | dict):
            found += leaves(child)
        elif child is not None:
            found.append(child)
    return found
