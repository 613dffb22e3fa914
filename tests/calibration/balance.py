"""Tests one chain against the exact density, with no reference draws.

Take any fixed step d, and let a(x, y) = p(y) / (p(x) + p(y)) be Barker's acceptance probability.
Under p the flow from x to x + d equals the flow back, so for any function g of the midpoint

    E[g(x + d/2) a(x, x + d) - g(x - d/2) a(x, x - d)] = 0.

A constant g tests the location, and an odd one the spread. The terms lie in [-1, 1], and need no
gradient, so walls and discrete sites are covered too. A mode that the chain never finds is not.
"""

import numpy as np
from scipy import special

MOST_ELEMENTS = 16


def flows(draws, sites, log_density, rng):
    """Chains of net flows by name, for steps along some elements of the sites.

    The first fifth of the draws sets the steps, and the flows are taken on the rest.
    """
    split = len(next(iter(draws.values()))) // 5
    pilot = {name: x[:split] for name, x in draws.items()}
    rest = {name: x[split:] for name, x in draws.items()}
    here = log_density(rest)

    def acceptance(step, sign):
        moved = rest | {name: rest[name] + sign * part for name, part in step.items()}
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(special.expit(log_density(moved) - here))

    found = {}
    for name, index in _elements(draws, rng):
        column = pilot[name][:, *index]
        spread = column.std() or 1.0
        position = (rest[name][:, *index] - column.mean()) / spread
        for kind, step in _steps(pilot, sites, name, index).items():
            half = step[name][index] / spread / 2
            forth = acceptance(step, 1)
            back = acceptance(step, -1)
            label = f"{name}{list(index)} {kind}"
            found[f"{label}, location"] = forth - back
            found[f"{label}, spread"] = (
                np.tanh(position + half) * forth - np.tanh(position - half) * back
            )
    return found


def _elements(draws, rng):
    """Elements at random, taken from each site in turn, with the steps of a chain as one site."""
    by_site = {}
    for name, x in draws.items():
        elements = by_site.setdefault(name.split("@")[0], [])
        elements.extend((name, index) for index in np.ndindex(x.shape[1:]))
    turns = [
        (turn, elements[k])
        for elements in by_site.values()
        for turn, k in enumerate(rng.permutation(len(elements)))
    ]
    return [element for _, element in sorted(turns)[: max(MOST_ELEMENTS, len(by_site))]]


def _steps(pilot, sites, name, index):
    """A step of the element alone, and one in which the continuous sites follow by regression.

    The first sees an element that is out of step with the rest, and the second a wrong marginal.
    """
    alone = np.zeros(pilot[name].shape[1:], int)
    alone[index] = 1
    if not sites[name].continuous:
        return {"alone": {name: alone}}
    if sites[name].law.family.support == "simplex":
        alone = alone - np.roll(alone, 1, axis=-1)
    column = pilot[name][:, *index]
    standard = (column - column.mean()) / (column.std() or 1.0)
    together = {
        other: np.tensordot(standard, x - x.mean(0), 1) / len(x)
        for other, x in pilot.items()
        if sites[other].continuous
    }
    return {"alone": {name: 0.7 * column.std() * alone}, "together": together}
