"""Which moves tied discrete sites get.

Sums that must stay exactly as they are need moves that keep them, and nothing else can move their
elements. Sums that are only bounded or measured get such moves besides the usual ones. So do other
constraints, with joint draws of a few elements.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_array, vstack

from exactdraw.gibbs import collapsing
from exactdraw.gibbs.integrals import conjugate, discrete
from exactdraw.gibbs.integrals.integral import Collapse
from exactdraw.gibbs.totals import bounds, changing, scaling
from exactdraw.gibbs.totals.blocks import BlockDraws
from exactdraw.gibbs.totals.directions import Directions
from exactdraw.gibbs.totals.lattice import fingerprints, whole_rows
from exactdraw.gibbs.totals.lines import LineDraws
from exactdraw.gibbs.update import Update
from exactdraw.gibbs.updates.collapsed import Collapsed
from exactdraw.model import refusals
from exactdraw.model.elements import Elements
from exactdraw.model.families import Family
from exactdraw.model.model import Model, Term
from exactdraw.model.sites import CONTINUOUS, Kind
from exactdraw.model.ties import Relation, Tie, Ties

if TYPE_CHECKING:
    from exactdraw.gibbs.rules import Planning

# More groups of sites than this, as a Python loop makes, share their updates.
_FEW_GROUPS = 8
# Up to this many sets of loose sums are also kept one at a time.
_FEW_SETS = 3
# Loose sums are worth the search for a basis only among this many classes of elements.
_MOST_LOOSE_CLASSES = 256
# An integral couples all elements, so that they move one pair at a time.
_FEW_ELEMENTS = 32
# That pays for more of them under a sparse Dirichlet, which keeps empty categories empty.
_FEW_CATEGORIES = 256
_TRIES = 24


class _AlsoCollapsed(Collapsed):
    """It leaves the sites that it integrates out to the later rules as well."""

    @property
    def takes(self) -> tuple[str, ...]:
        return self._inner.takes if self._inner else ()


def tied_sites(planning: "Planning", names: Sequence[str]) -> list[Update]:
    """Updates for the discrete sites among `names` that sums or constraints tie together."""
    model = planning.model
    if not planning.discrete(names):
        return []
    ties = Ties(model)
    _refuse_ties_across_blocks(ties, names)
    if not (ties.hard or ties.soft or ties.nonlinear):
        return []
    updates: list[Update] = []
    rest: list[list[str]] = []
    for group in collapsing.linked_groups(model, planning.discrete(names)):
        if not _is_tied(ties, group):
            continue
        joint = discrete.match(model, group)
        if joint and joint.is_whole:
            # Later rules would sum a single site as a whole, but might take several apart.
            if len(group) > 1 or planning.of_kind(group, [Kind.SUBSET]):
                updates.append(_AlsoCollapsed(Collapse(model, [joint]), checked=False))
        elif draw := _bounds_of_coins(ties, group, planning.of_kind(group, [Kind.SUBSET])):
            updates.append(draw)
        else:
            rest.append(group)
    for group in rest if len(rest) <= _FEW_GROUPS else [[*chain(*rest)]]:
        collapse = _conjugate_parents(planning, names, group)
        reduced = Ties(collapse.reduced) if collapse.integrals else ties
        for update in (*_lines(reduced, group), *_scalings(reduced, group)):
            updates.append(_AlsoCollapsed(collapse, update) if collapse.integrals else update)
        updates += _blocks(ties, group)
    return updates


def _bounds_of_coins(ties: Ties, names: Sequence[str], coins: Sequence[str]) -> Update | None:
    """The draw of latent bounds with their coins summed out, if nothing else ties the sites."""
    statements = [tie.site for tie in ties.hard if set(_sites(ties, tie.weights)) & set(names)]
    statements += [term.site for term in ties.nonlinear if term.node.depends_on(names)]
    if not set(statements) <= set(coins):
        return None
    return bounds.match(ties.model, coins, [name for name in names if name not in coins])


def _conjugate_parents(
    planning: "Planning", names: Sequence[str], group: Sequence[str]
) -> Collapse:
    """The integrals over the probabilities or rates of a few counts, which would hold them back."""
    model = planning.model
    collapse = Collapse(model)
    if not (planning.settings.pilot and planning.settings.integrate):
        return collapse
    size = collapsing.size_of(model, group)
    for name in planning.of_kind(names, CONTINUOUS):
        is_parent = any(name in model.parents(child) for child in group)
        is_few = size <= (_FEW_CATEGORIES if _may_be_sparse(model, name) else _FEW_ELEMENTS)
        if is_parent and is_few and (integral := conjugate.match(collapse.reduced, name)):
            collapse = collapse.then(integral)
    return collapse


def _may_be_sparse(model: Model, name: str) -> bool:
    """Whether a site is a Dirichlet with some concentration that may be below 1."""
    factor = model.factors[name]
    if factor.family is not Family.DIRICHLET:
        return False
    concentration = model.known(factor.parameters["concentration"])
    return concentration is None or bool(concentration.min() < 1)


def _refuse_ties_across_blocks(ties: Ties, names: Collection[str]) -> None:
    inside = _columns(ties, names)
    for weights in ties.rigid:
        crosses = (abs(weights) @ inside > 0) & (abs(weights) @ ~inside > 0)
        if crosses.any():
            tied = _sites(ties, weights[crosses])
            raise refusals.tied_across_blocks(
                [name for name in tied if name in names],
                [name for name in tied if name not in names],
            )
    for statement, node in ties.conditions:
        tied = [name for name in ties.discrete if node.depends_on([name])]
        own = [name for name in tied if name in names]
        others = [name for name in tied if name not in names]
        if own and others and (ties.widths(node, own) * ties.widths(node, others)).any():
            raise refusals.constrained_across_blocks(statement, own, others)


def _is_tied(ties: Ties, names: Sequence[str]) -> bool:
    """Whether the sites have ties other than fixed bounds on coins, which later rules see to."""
    model = ties.model
    for tie in (*ties.hard, *ties.soft):
        sites = _sites(ties, tie.weights) if tie.joins else []
        is_subset = sites == [tie.site] and model.sites[sites[0]].kind is Kind.SUBSET
        if not is_subset and set(sites) & set(names):
            return True
    return any(term.node.depends_on(names) for term in ties.nonlinear)


def _lines(ties: Ties, names: Sequence[str]) -> Iterator[LineDraws]:
    """An update for the exact sums, and others that keep some loose ones as well."""
    exact = _sums(ties, [tie for tie in ties.hard if tie.relation is Relation.ZERO], names)
    bounded = [tie for tie in ties.hard if tie.relation is not Relation.ZERO and tie.joins]
    loose = [*bounded, *(tie for tie in ties.soft if tie.joins)]
    singles = {
        _identity(sums): sums for tie in loose for sums in [_sums(ties, [tie], names, exact)]
    }
    singles.pop(_identity(exact), None)
    levels = [exact, *(singles.values() if len(singles) <= _FEW_SETS else ())]
    levels += [_sums(ties, bounded, names, exact), _sums(ties, loose, names, exact)]
    for identity, sums in {_identity(sums): sums for sums in levels if sums.nnz}.items():
        is_exact = identity == _identity(exact)
        yield from _along(ties, sums, is_exact, _settled(ties, names) if is_exact else ())

    # With its total held, the density of a `TruncatedSum` falls apart, so many counts move at once.
    for name in names:
        own = [tie for tie in ties.hard if tie.site == name and tie.relation is Relation.ZERO]
        has_total = any(len(_sites(ties, tie.weights)) > 1 for tie in own)
        if has_total and ties.model.sites[name].kind is Kind.COUNTS:
            yield from _along(ties, _sums(ties, [], [name], exact), True, ())


def _along(ties: Ties, sums: csr_array, is_exact: bool, takes: Sequence[str]) -> list[LineDraws]:
    """The update that keeps these `sums`, if any direction does."""
    elements = Elements(ties.model, _sites(ties, sums))
    own = sums[:, _columns(ties, elements.names)]
    tied = np.unique(own.indices)
    if len(tied) < 2:
        return []
    directions = Directions(own[:, tied], math.inf if is_exact else _MOST_LOOSE_CLASSES)
    if next(directions.batches(np.random.default_rng(0), _TRIES), None) is None:
        return []
    count = f"{sums.shape[0]:,} sums" if sums.shape[0] > 1 else "a sum"
    reason = f"{len(tied):,} elements move along lines that keep {count}"
    terms = changing.terms(ties, elements, own[:, tied], tied)
    takes = [name for name in takes if name in elements.names]
    return [LineDraws(elements, tied, directions, terms, is_exact, takes, reason)]


def _scalings(ties: Ties, names: Sequence[str]) -> Iterator[scaling.Scalings]:
    """A move for each site of counts whose totals are latent."""
    for tie in ties.hard:
        if tie.site and tie.site in names and tie.relation is Relation.ZERO:
            sites = [name for name in _sites(ties, tie.weights) if name in names]
            is_counts = ties.model.sites[tie.site].kind is Kind.COUNTS
            if is_counts and len(sites) > 1 and (found := scaling.match(ties, tie, sites)):
                yield found


def _blocks(ties: Ties, names: Sequence[str]) -> list[BlockDraws]:
    """Joint draws, unless the constraints are all sums whose moves are known to suffice."""
    terms = list(ties.nonlinear)
    hard = [tie for tie in ties.hard if tie.joins and set(_sites(ties, tie.weights)) & set(names)]
    sums = _sums(ties, hard, names)
    are_whole = all(whole_rows(tie.weights)[1].all() for tie in hard)
    if not are_whole or (
        sums.nnz and not Directions(sums[:, np.unique(sums.indices)], 0).is_markov_basis
    ):
        terms += [term for tie in hard for term in _terms_of(ties, tie)]
    elements = Elements(
        ties.model, [n for n in names if any(t.node.depends_on([n]) for t in terms)]
    )
    incidences = {term: elements.incidence[term] for term in terms if term in elements.incidence}
    joining = [t for t, x in incidences.items() if x is None or np.diff(x.indptr).max() > 1]
    is_backup = are_whole and all(tie.relation is Relation.ZERO for tie in hard)
    is_backup &= not set(joining) & set(ties.nonlinear)
    return [BlockDraws(elements, joining, is_backup)] if joining and elements.size > 1 else []


def _terms_of(ties: Ties, tie: Tie) -> list[Term]:
    return [term for term in ties.model.terms_on(ties.discrete) if term.site == tie.statement]


def _settled(ties: Ties, names: Sequence[str]) -> list[str]:
    """The sites of which no element can change alone."""
    low, high = ties.elements.ends
    is_held = low == high
    for tie in ties.hard:
        if tie.relation is Relation.ZERO:
            is_tied = abs(tie.weights).sum(axis=0) > 0
            # Coins have better moves for their own bounds, and a guess may not hold the bound.
            is_own = _columns(ties, [tie.site])
            is_coins = (
                tie.site in ties.model.sites and ties.model.sites[tie.site].kind is Kind.SUBSET
            )
            is_held = is_held | (is_tied & np.where(is_own, not is_coins, not tie.is_guess))
    return [n for n in ties.elements.names if n in names and is_held[ties.elements.slices[n]].all()]


def _sums(
    ties: Ties, chosen: Sequence[Tie], names: Collection[str], more: csr_array | None = None
) -> csr_array:
    """The distinct sums in whole numbers, over those elements of some sites that can vary."""
    if not ties.elements.size:
        return csr_array((0, 0), dtype=np.int64)
    low, high = ties.elements.ends
    parts = [csr_array((0, ties.elements.size)) if more is None else more]
    for tie in chosen:
        is_kept = np.diff(tie.weights.indptr) > (tie.relation is not Relation.ZERO)
        parts.append(tie.weights[is_kept])
    weights = csr_array(
        vstack(parts, format="csr") * (1.0 * (_columns(ties, names) & (low < high)))
    )
    weights.eliminate_zeros()
    rows, _ = whole_rows(weights)
    rows = rows[np.diff(rows.indptr) > 0]
    return rows[np.sort(np.unique(fingerprints(rows), return_index=True)[1])]


def _identity(sums: csr_array) -> bytes:
    return np.sort(fingerprints(sums)).tobytes()


def _columns(ties: Ties, names: Collection[str | None]) -> np.ndarray:
    found = np.zeros(ties.elements.size, bool)
    for name, columns in ties.elements.slices.items():
        found[columns] = name in names
    return found


def _sites(ties: Ties, weights: csr_array) -> list[str]:
    is_used = np.bincount(weights.indices, minlength=ties.elements.size) > 0
    return [name for name, columns in ties.elements.slices.items() if is_used[columns].any()]
