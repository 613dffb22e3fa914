"""Sharing a model's sites among the blocks of a Gibbs sampler."""

from collections.abc import Callable, Sequence
from typing import Any

BY_USER = "given to this kernel"


def model_of(kernel: Any) -> Callable[..., Any]:
    model = getattr(kernel, "model", None)
    if model is None:
        raise ValueError(f"kernel must be an MCMC kernel that is built on a model, not {kernel!r}.")
    return model


def partition(names: Sequence[str], requests: Sequence[Sequence[str] | None]) -> list[list[str]]:
    """Each block's sites, in the model's order. A request of None stands for all that are left."""
    named = [name for request in requests for name in request or ()]
    left = [name for name in names if name not in named]
    if unknown := [name for name in named if name not in names]:
        raise ValueError(f"Sites {unknown} are not among the latent sites {list(names)}.")
    if twice := sorted({name for name in named if named.count(name) > 1}):
        raise ValueError(f"Sites {twice} belong to more than one block.")
    if left and None not in requests:
        raise ValueError(f"Sites {left} belong to no block. Give one block None as its sites.")
    return [left if request is None else [n for n in names if n in request] for request in requests]
