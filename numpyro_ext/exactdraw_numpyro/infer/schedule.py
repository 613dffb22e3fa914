"""The static part of a chain's state, and a sweep for whatever arguments the host passes."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from exactdraw.gibbs.rules import Settings
from exactdraw.gibbs.sampler import Sampler
from exactdraw_numpyro.private import is_traced


@jax.tree_util.register_static
@dataclass(frozen=True)
class Schedule:
    """What `init` decided. Chains on the same model and data have equal schedules."""

    identity: Hashable
    """Of the model and its data. It is None if the data were traced."""
    settings: Settings
    num_warmup: int
    arguments: Any = field(compare=False, repr=False)
    sampler: Sampler | None = field(compare=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds no compiled code. The sampler is built again from the arguments."""
        return Schedule, (self.identity, self.settings, self.num_warmup, self.arguments, None)


def are_equal(first: Any, second: Any) -> bool | Array:
    """Whether two sets of arguments are equal. The answer is traced if they are."""
    first_leaves, first_tree = jax.tree.flatten(first)
    second_leaves, second_tree = jax.tree.flatten(second)
    if first_tree != second_tree:
        return False
    same: bool | Array = True
    for a, b in zip(first_leaves, second_leaves, strict=True):
        if a is b:
            continue
        if is_traced(b) and jnp.shape(a) == b.shape:
            same = same & jnp.array_equal(jnp.asarray(a, b.dtype), b, equal_nan=True)
        elif is_traced(b) or not np.array_equal(a, b, equal_nan=np.asarray(a).dtype.kind == "f"):
            return False
    return same
