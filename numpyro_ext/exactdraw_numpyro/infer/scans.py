"""A `scan` rewritten so that all that can be is computed for every step at once.

In a model's `scan` the carry is mostly the value that was just sampled. Its history is then a
shifted copy of the site, and the body is an ordinary operation on arrays: a chain of factors. Only
a carry that feeds on itself, such as a running sum, is left in a loop.
"""

from collections.abc import Sequence
from graphlib import TopologicalSorter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.sparse import csgraph

from exactdraw_numpyro.private import pruned


def vectorised(params: dict[str, Any], *args: Array) -> list[Array]:
    """What the `scan` primitive with these parameters returns for `args`."""
    body = params["jaxpr"]
    length = params["length"]
    first_carry = params["num_consts"]
    carries = params["num_carry"]

    def in_order(x: Array) -> Array:
        return x[::-1] if params["reverse"] else x

    # What the body sees at each step, for all of its inputs but the constants.
    histories = {k: in_order(args[k]) for k in range(first_carry + carries, len(args))}

    def at_every_step(outputs: Sequence[int]) -> list[Array]:
        fn, used = pruned(body, outputs)
        axes = [0 if k >= first_carry else None for k in used]
        inputs = [histories.get(k, args[k]) for k in used]
        return jax.vmap(lambda xs: fn(*xs), in_axes=(axes,), axis_size=length)(inputs)

    def step_by_step(outputs: Sequence[int]) -> list[Array]:
        fn, used = pruned(body, outputs)
        own = [first_carry + k for k in outputs]

        def step(carry: list[Array], given: dict[int, Array]) -> tuple[list[Array], list[Array]]:
            known = given | dict(zip(own, carry, strict=True))
            carry = fn(*(known.get(k, args[k]) for k in used))
            return carry, carry

        given = {k: histories[k] for k in used if k in histories}
        return lax.scan(step, [args[k] for k in own], given, length)[1]

    finals = {}
    needs = [[k - first_carry for k in pruned(body, [j])[1]] for j in range(carries)]
    for group, is_loop in _groups([[k for k in each if 0 <= k < carries] for each in needs]):
        for k, after in zip(
            group, (step_by_step if is_loop else at_every_step)(group), strict=True
        ):
            histories[first_carry + k] = jnp.concatenate([args[first_carry + k][None], after[:-1]])
            finals[k] = after[-1]
    stacked = at_every_step(range(carries, len(body.out_avals)))
    return [*(finals[k] for k in range(carries)), *map(in_order, stacked)]


def _groups(needs: list[list[int]]) -> list[tuple[list[int], bool]]:
    """Carries that feed on each other, in order of need, and whether each group is a loop."""
    feeds = np.zeros((len(needs), len(needs)), bool)
    for k, each in enumerate(needs):
        feeds[k, each] = True
    _, labels = csgraph.connected_components(feeds, connection="strong") if needs else (0, [])
    earlier = {label: set(labels[feeds[labels == label].any(axis=0)]) - {label} for label in labels}
    groups = [
        np.flatnonzero(labels == label) for label in TopologicalSorter(earlier).static_order()
    ]
    return [(group.tolist(), bool(feeds[np.ix_(group, group)].any())) for group in groups]
