"""A trial of whether the updates join all states that some constraints allow.

Chains start at independent points that meet the constraints. If the values that an element takes in
one chain never overlap those in another, the posterior has parts between which nothing moves.
"""

import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from exactdraw.backend import Key
from exactdraw.gibbs.sweep import Chain, Sweep
from exactdraw.gibbs.totals.blocks import BlockDraws
from exactdraw.gibbs.update import Clock
from exactdraw.model import refusals, start
from exactdraw.model.elements import Elements
from exactdraw.model.host import Values
from exactdraw.model.verification import Probe

_CHAINS = 8
# The chains run on, for these many sweeps in turn, until they overlap.
_STAGES = (16, 32, 64, 128, 256, 512)
# They stop early if, in a stage of this length, nothing that keeps them apart has moved at all.
_FROZEN_STAGE = 64
# A chain that stays this many nats below the others is in a part that does not matter.
_NEGLIGIBLE = 20
_MOST_TALLIES = 32


class _Trace(NamedTuple):
    least: np.ndarray
    most: np.ndarray
    log_densities: list[float]


def doubts(sweep: Sweep) -> list[BlockDraws]:
    """The updates for constraints that no theorem says can be crossed."""
    return [update for update in sweep.updates if isinstance(update, BlockDraws)]


def check(sweep: Sweep, probe: Probe, key: Key, held: Values) -> list[Values]:
    """Raise if chains do not meet. If only negligible parts are cut off, return a good start.

    Args:
        held: the values of the sites that the `sweep` does not update.
    """
    model = sweep.model
    be = model.be
    elements = Elements(model, {name for update in doubts(sweep) for name in update.sites})
    keys = list(be.split(key, _CHAINS))
    chains = _starts(sweep, probe, keys, held)
    constraints = list(dict.fromkeys(x for update in doubts(sweep) for x in update.constraints))
    if len(chains) < 2:
        warnings.warn(refusals.untried(constraints), stacklevel=1)
        return []
    summarise = _summary(elements)
    done = 0
    for length in _STAGES:
        traces = []
        for k, chain in enumerate(chains):
            seen = []
            for number in range(done, done + length):
                keys[k], here = be.split(keys[k])
                chain = sweep.step(here, chain, Clock(model.index(number), sum(_STAGES)))
                seen.append(chain.values)
            chains[k] = chain
            found = np.array([summarise(values) for values in seen])
            totals = [probe.total(values) for values in seen[:: length // _STAGES[0]]]
            traces.append(_Trace(found.min(axis=0), found.max(axis=0), totals))
        done += length
        is_apart = _are_apart(traces)
        if not is_apart.any():
            return []
        is_frozen = all((trace.least == trace.most)[is_apart].all() for trace in traces)
        if is_frozen and length >= _FROZEN_STAGE:
            break

    best = max(range(len(chains)), key=lambda k: np.median(traces[k].log_densities))
    floor = min(traces[best].log_densities) - _NEGLIGIBLE
    leaders = [trace for trace in traces if max(trace.log_densities) > floor]
    if len(leaders) > 1 and not _are_apart(leaders).any():
        return [chains[best].values]
    names = [name for name in elements.names if is_apart[elements.slices[name]].any()]
    raise refusals.disconnected(names or elements.names, constraints)


def _starts(sweep: Sweep, probe: Probe, keys: list[Key], held: Values) -> list[Chain]:
    starts = []
    for key in keys:
        with suppress(ValueError):  # The user may have given a start where few searches find one.
            starts.append(start.search(probe, key, held)[0])
    fresh = [sweep.init(keys[0], values, sum(_STAGES)) for values in starts[:1]]
    return [fresh[0]._replace(values=values) for values in starts]


def _summary(elements: Elements) -> Callable[[Values], np.ndarray]:
    """A function that gives the elements, and then how many of them have each small value."""
    take = elements.model.compile(elements.take)
    tallied = max(elements.ends[0].min(), -_MOST_TALLIES) + np.arange(_MOST_TALLIES)

    def summarise(values: Values) -> np.ndarray:
        x = elements.model.be.to_numpy(take(values))
        return np.concatenate([x, np.sum(x[:, None] == tallied, axis=0)])

    return summarise


def _are_apart(traces: list[_Trace]) -> np.ndarray:
    least, most = np.array([trace[:2] for trace in traces]).swapaxes(0, 1)
    return least.max(axis=0) > most.min(axis=0)
