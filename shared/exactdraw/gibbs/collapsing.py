"""Choosing which sites to integrate out together."""

from collections.abc import Collection, Sequence

from exactdraw.gibbs.candidates import Placement
from exactdraw.gibbs.integrals import conjugate, discrete, normal, thresholds
from exactdraw.gibbs.integrals.integral import Collapse, Integral
from exactdraw.gibbs.target import MOST_DENSE
from exactdraw.model.model import Model
from exactdraw.model.sites import CONTINUOUS

# A sum that is repeated in every evaluation of a block must be short, or cheap in all.
_SHORT_SUM = 64
_CHEAP_SUM = 2**20


def most_that_can_go(model: Model, names: Sequence[str]) -> Collapse:
    """The integrals that remove the most elements of `names`."""
    nothing = Collapse(model)
    options = [_with_continuous(_with_discrete(nothing, names), names)]
    if any(model.sites[name].kind not in CONTINUOUS for name in names):
        # Labels can often be summed even after the effects that they govern are integrated out.
        options.append(_with_discrete(_with_continuous(nothing, names), names))
    return max(options, key=lambda collapse: size_of(model, collapse.names))


def linked_groups(model: Model, names: Sequence[str]) -> list[list[str]]:
    """`names` in groups that share no term with each other."""
    groups = [[name] for name in names]
    for term in model.terms:
        joined = [group for group in groups if term.node.depends_on(group)]
        if len(joined) > 1:
            merged = [name for name in names if any(name in group for group in joined)]
            groups = [merged, *(group for group in groups if group not in joined)]
    return groups


def size_of(model: Model, names: Collection[str]) -> int:
    return sum(len(model.active(name)) for name in names)


def crossed(
    model: Model, names: Sequence[str], first: Collapse
) -> list[tuple[Collapse, list[str]]]:
    """For crossed normal factors: each one's integral, with the sites that move while it is out.

    Every factor takes its turn, with its own scale and the fixed effects, at a cost that is linear
    in the rows (Papaspiliopoulos, Roberts and Zanella 2020). Without such factors there are none.
    """
    if [type(each) for each in first.integrals] != [normal.NormalIntegral]:
        return []
    factors = [list(first.names)]
    shared = [name for name in names if name not in first.names]
    while other := normal.match(model, [n for n in shared if size_of(model, [n]) > MOST_DENSE], ()):
        factors.append(list(other.names))
        shared = [name for name in shared if name not in other.names]
    members = {name for factor in factors for name in factor}
    if len(factors) == 1 or any(
        model.parents(name) & members - set(f) for f in factors for name in f
    ):
        return []
    turns = []
    for factor in factors:
        moving = [n for n in shared if _shares_terms(model, n, factor)]
        integral = normal.match(model, factor, [*factor, *moving])
        if integral is None or set(integral.names) != set(factor):
            return []
        turns.append((Collapse(model, [integral]), moving))
    return turns if all(any(name in moving for _, moving in turns) for name in shared) else []


def _shares_terms(model: Model, name: str, others: Collection[str]) -> bool:
    return any(term.node.depends_on(others) for term in model.terms_on([name]))


def _may_go(model: Model, names: Sequence[str]) -> list[str]:
    """The sites that are left, but for those on which the map of a continuous site rests."""
    left = [name for name in names if name in model.sites]
    continuous = [name for name in left if model.sites[name].kind in CONTINUOUS]
    needed = {parent for name in continuous for parent in model.transform_parents(name)}
    return [name for name in left if name not in needed]


def _with_discrete(collapse: Collapse, names: Sequence[str]) -> Collapse:
    model = collapse.reduced
    labels = [name for name in _may_go(model, names) if model.sites[name].kind not in CONTINUOUS]
    for group in linked_groups(model, labels):
        by_size = sorted(group, key=lambda name: -len(model.active(name)))
        for chosen in [group] + [[name] for name in by_size if len(group) > 1]:
            integral = discrete.match(collapse.reduced, chosen, Placement.ANCHORED)
            if integral and (integral.passes <= _SHORT_SUM or integral.work <= _CHEAP_SUM):
                collapse = collapse.then(integral)
                break
    return collapse


def _with_continuous(collapse: Collapse, names: Sequence[str]) -> Collapse:
    """Take the largest integral that is left, until there is none."""
    for _ in names:
        model = collapse.reduced
        left = [name for name in _may_go(model, names) if model.sites[name].kind in CONTINUOUS]
        options: list[Integral | None] = [normal.match(model, left, names)]
        options += [rule.match(model, name) for name in left for rule in (conjugate, thresholds)]
        useful = [each for each in options if each and _is_lowest(each, names)]
        if not useful:
            break
        collapse = collapse.then(max(useful, key=lambda each: each.elements.size))
    return collapse


def _is_lowest(integral: Integral, names: Sequence[str]) -> bool:
    """Whether no larger set of effects would stay behind, which would need these sites."""
    model = integral.model
    others = [name for name in names if name in model.sites and name not in integral.names]
    others = [name for name in others if model.sites[name].kind in CONTINUOUS]
    children = [name for name in others if not model.parents(name).isdisjoint(integral.names)]
    beside = [[name] for name in others if _shares_terms(model, name, integral.names)]
    return all(size_of(model, group) <= integral.elements.size for group in (children, *beside))
