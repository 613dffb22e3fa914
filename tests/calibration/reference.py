"""A generated model in NumPy and SciPy: draws from its prior, and its exact log density."""

from typing import NamedTuple

import numpy as np

from tests.calibration.laws import Law
from tests.calibration.models import model
from tests.calibration.program import STANDARD, Axis, Program

MASKS = "mask", "mask method", "obs_mask"


class Site(NamedTuple):
    """`spelling` is None for a latent site."""

    law: Law
    axis: Axis | None
    value: np.ndarray
    spelling: str | None
    in_scan: bool

    @property
    def continuous(self):
        return self.law.family.support not in ("integer", "coin")


class Reference(Program):
    """One run of many copies of a model, which draws the sites that are not in `given`.

    Args:
        seed: names the model.
        copies: the length of the first axis of all values.
        given: values of sites, which broadcast along that axis.
        stream: the seed of the draws. With one stream, runs in different units differ only by
            those units.
        observing: whether the model has data.
    """

    xp = np
    constant = staticmethod(np.asarray)

    def __init__(self, seed, copies, given=None, stream=0, units=STANDARD, observing=True):
        super().__init__(seed, units, copies)
        self.given = given or {}
        self.stream = np.random.default_rng(stream)
        self.observing = observing
        self.in_scan = False
        self.sites = {}
        with np.errstate(all="ignore"):
            model(self)

    @property
    def latent(self):
        return {name: site for name, site in self.sites.items() if site.spelling is None}

    @property
    def values(self):
        return {name: site.value for name, site in self.latent.items()}

    @property
    def data(self):
        return {name: site.value for name, site in self.sites.items() if site.spelling}

    def sample(self, name, law, axis=None, spelling=None):
        name += self.suffix
        if name in self.given:
            value = self.given[name]
        else:
            value = law.reference().draw(self.stream, (self.copies, axis.size if axis else 1))
        self.sites[name] = Site(law, axis, value, spelling, self.in_scan)
        return value

    def observe(self, name, law, axis, spelling):
        if self.observing:
            self.sample(name, law, axis, spelling)

    def chain(self, step, state, length, scan, stack=True):
        self.in_scan = scan
        states = super().chain(step, state, length, scan, stack)
        self.in_scan = False
        return states

    # An index out of range has no mass under its own law, so any element will do for it.
    def take(self, x, index):
        return super().take(x, index % x.shape[1])

    def look_up(self, table, index):
        return table[index % len(table)]

    def log_density(self):
        """The joint log density of each copy. It is -inf where a parameter is invalid."""
        total = np.zeros(self.copies)
        with np.errstate(all="ignore"):
            for site in self.sites.values():
                terms = site.law.reference().log_density(site.value)
                if site.spelling in MASKS:
                    terms = np.where(self.seen(), terms, 0)
                total += terms.sum(-1)
        return np.where(np.isnan(total), -np.inf, total)


def log_density(seed, values, data):
    """The log density of each of the draws in `values`. With no data, it is the prior's."""
    copies = len(next(iter(values.values())))
    return Reference(seed, copies, values | data, observing=bool(data)).log_density()
