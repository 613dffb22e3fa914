"""Sharing a model's sites among the blocks of a Gibbs sampler, and describing the result."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from exactdraw.gibbs.model import Model
from exactdraw.gibbs.sweep import Task

BY_USER = "given to this kernel"


class Assignment(NamedTuple):
    sampler: str
    sites: Sequence[str]
    reason: str


def model_of(kernel: Any) -> Callable[..., Any]:
    model = getattr(kernel, "model", None)
    if model is None:
        raise ValueError(f"kernel must be an MCMC kernel that is built on a model, not {kernel!r}.")
    return model


def partition(names: Sequence[str], wishes: Sequence[Sequence[str] | None]) -> list[list[str]]:
    """Each block's sites, in the model's order. A wish of None stands for all that are left."""
    named = [name for wish in wishes for name in wish or ()]
    left = [name for name in names if name not in named]
    if unknown := [name for name in named if name not in names]:
        raise ValueError(f"Sites {unknown} are not among the latent sites {list(names)}.")
    if twice := sorted({name for name in named if named.count(name) > 1}):
        raise ValueError(f"Sites {twice} belong to more than one block.")
    if left and None not in wishes:
        raise ValueError(f"Sites {left} belong to no block. Give one block None as its sites.")
    return [left if wish is None else [n for n in names if n in wish] for wish in wishes]


def assignments(plan: Iterable[Task]) -> list[Assignment]:
    return [
        Assignment(
            task.move.label,
            task.sites,
            task.reason + (f", in one sweep of {task.period}" if task.period > 1 else ""),
        )
        for task in plan
    ]


def describe(model: Model, found: Sequence[Assignment]) -> str:
    """A table with a line for each site and each sampler that moves it."""
    rows = [("site", "shape", "sampler", "why")] + [
        (name, str(site.shape), each.sampler, each.reason)
        for name, site in model.sites.items()
        for each in found
        if name in each.sites
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
