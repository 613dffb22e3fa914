"""A stock of rounds of moves, made before sampling, from which an update picks at random."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from exactdraw.gibbs.totals.directions import Directions
from exactdraw.gibbs.totals.lattice import fingerprints
from exactdraw.model import structure
from exactdraw.model.elements import Elements
from exactdraw.tracing.dependence import Incidence

# The stock holds about this many entries, within limits on its number of batches.
_ENTRIES = 2**20
_BATCHES = (64, 512)


class Schedule(NamedTuple):
    """Arrays of (batch, slot). The moves of one batch and one turn are conditionally independent.

    A slot stands for an element. Elements of one kind can take each other's slots.
    """

    steps: np.ndarray
    """The direction of the move that the slot is in, or 0."""
    turns: np.ndarray
    moves: np.ndarray
    """The number of the move within its turn."""
    leads: np.ndarray
    """Whether the slot has the shortest range in its move."""
    kinds: np.ndarray
    """The kind of each element."""
    chances: np.ndarray
    """Each element's chance to choose the turn. A small site, such as a total, gets its share."""

    @property
    def width(self) -> int:
        """The most moves in a turn."""
        return int(self.moves.max()) + 1

    @property
    def coverage(self) -> float:
        """The share of the elements that move in an average turn."""
        return float(np.mean((self.steps != 0).mean(axis=1) / (self.turns.max(axis=1) + 1)))


def stock(
    elements: Elements, tied: np.ndarray, directions: Directions, incidences: Sequence[Incidence]
) -> Schedule:
    """The schedule of moves of the `tied` elements, under terms with these `incidences`."""
    size = elements.size
    low, high = elements.ends
    site = elements.spread({name: k for k, name in enumerate(elements.names)})
    chances = 1 / np.bincount(site)[site]
    couplings = [x if x is None else x[np.diff(x.indptr) > 1] for x in incidences]
    couplings = [x for x in couplings if x is None or x.shape[0]]

    traits = np.zeros((3 + len(couplings), size), np.int64)
    traits[0] = site
    traits[1, tied] = 1 + directions.classes
    traits[2, tied] = directions.signs
    for trait, coupling in zip(traits[3:], couplings, strict=True):
        trait[:] = 0 if coupling is None else fingerprints(csr_array(coupling.T).astype(np.int64))
    kinds = np.unique(traits, axis=1, return_inverse=True)[1].reshape(-1)

    count = int(np.clip(min(_ENTRIES // size, 8 * size**2), *_BATCHES))
    batches = []
    for batch in directions.batches(np.random.default_rng(0), count):
        batch = csr_array((batch.data, tied[batch.indices], batch.indptr), (batch.shape[0], size))
        # Greedy colouring then puts the moves of small sites into the same first turns.
        urgency = np.maximum.reduceat(chances[batch.indices], batch.indptr[:-1])
        batch = batch[np.argsort(-urgency, kind="stable")]
        batches.append(_by_slot(batch, couplings, high - low))
    steps, turns, moves, leads = (np.stack(part) for part in zip(*batches, strict=True))
    return Schedule(steps, turns, moves, leads, kinds, chances / math.fsum(chances))


def _by_slot(
    batch: csr_array, couplings: Sequence[Incidence], ranges: np.ndarray
) -> tuple[np.ndarray, ...]:
    count, size = batch.shape
    members = csr_array((batch != 0).T)
    touched = (x if x is None else csr_array(x @ members) for x in couplings)
    turn = structure.colouring(structure.neighbours(touched, count), count)
    order = np.argsort(turn, kind="stable")
    number = np.empty(count, int)
    number[order] = np.arange(count) - np.searchsorted(turn[order], turn[order])

    move = np.repeat(np.arange(count), np.diff(batch.indptr))
    by_length = np.lexsort((ranges[batch.indices] / np.abs(batch.data), move))
    steps, turns, moves, leads = np.zeros((4, size), np.int32)
    steps[batch.indices] = batch.data
    turns[batch.indices] = turn[move]
    moves[batch.indices] = number[move]
    leads[batch.indices[by_length[batch.indptr[:-1]]]] = 1
    return steps, turns, moves, leads
