"""Choosing which sites to integrate out together."""

from collections.abc import Collection, Sequence

from exactdraw.gibbs.integrals import conjugate, discrete, normal
from exactdraw.gibbs.integrals.integral import Collapse, Integral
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


def _with_discrete(collapse: Collapse, names: Sequence[str]) -> Collapse:
    model = collapse.reduced
    labels = [
        name for name in names if name in model.sites and model.sites[name].kind not in CONTINUOUS
    ]
    for group in linked_groups(model, labels):
        by_size = sorted(group, key=lambda name: -len(model.active(name)))
        for chosen in [group] + [[name] for name in by_size if len(group) > 1]:
            integral = discrete.match(collapse.reduced, chosen)
            if integral and (integral.passes <= _SHORT_SUM or integral.work <= _CHEAP_SUM):
                collapse = collapse.then(integral)
                break
    return collapse


def _with_continuous(collapse: Collapse, names: Sequence[str]) -> Collapse:
    """Take the largest integral that is left, until there is none."""
    for _ in names:
        model = collapse.reduced
        left = [
            name for name in names if name in model.sites and model.sites[name].kind in CONTINUOUS
        ]
        options: list[Integral | None] = [normal.match(model, left, names)]
        options += [conjugate.match(model, name) for name in left]
        best = max(filter(None, options), key=lambda each: each.elements.size, default=None)
        if best is None:
            break
        collapse = collapse.then(best)
    return collapse
