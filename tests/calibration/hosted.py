"""A generated model as a NumPyro or Pyro program."""

from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from tests.calibration.models import model
from tests.calibration.program import STANDARD, Program, Units


class Layout(NamedTuple):
    """The ways in which a model can be written that leave its posterior as it is.

    Attributes:
        units: those of the measurements and the covariates.
        order: the original row that each row holds. A row that comes again is masked.
        copies: the size of an outer plate of independent copies, each with its own data.
    """

    units: Units = STANDARD
    order: np.ndarray | None = None
    copies: int | None = None


PLAIN = Layout()


class Hosted(Program):
    """One run of a model in a host. A statement that has no entry in `data` is left out."""

    def __init__(self, host, seed, layout, data):
        super().__init__(seed, layout.units, layout.copies)
        self.host = host
        self.xp = host.xp
        self.constant = host.array
        self.data = data
        self.plates = {}
        self.order = np.arange(self.rows.size) if layout.order is None else layout.order
        self.original = np.isin(np.arange(len(self.order)), first_places(self.order))
        model(self)

    def by_row(self, column):
        return self.constant(column[self.order])

    def weights(self, column):
        return self.constant(column[self.order] * self.original)

    def size(self, axis):
        return len(self.order) if axis == self.rows else axis.size

    def scope(self, axis):
        """The plates of a statement, and the mask of any added rows."""
        stack = ExitStack()
        if self.copies is not None:
            stack.enter_context(self.plate("copies", self.copies, -2))
        if axis is not None:
            stack.enter_context(self.plate(axis.name, self.size(axis), -1))
        if axis == self.rows and not self.original.all():
            stack.enter_context(self.host.handlers.mask(mask=self.constant(self.original)))
        return stack

    def plate(self, name, size, dim):
        if name not in self.plates:
            self.plates[name] = self.host.plate(name, size, dim=dim)
        return self.plates[name]

    def sample(self, name, law, axis=None):
        name += self.suffix
        law = law.hosted(self.host)
        if axis is not None and axis.as_event and self.copies is None:
            return self.host.sample(name, law.expand([axis.size]).to_event(1))
        with self.scope(axis):
            return self.host.sample(name, law)

    def observe(self, name, law, axis, spelling):
        name += self.suffix
        if name not in self.data:
            return
        host = self.host
        value = self.data[name]
        hosted = law.hosted(host)
        if spelling == "event" and self.copies is None and self.original.all():
            host.sample(name, hosted.expand([self.size(axis)]).to_event(1), obs=value)
            return
        with self.scope(axis) as stack:
            if spelling == "factor" and law.name == "Indicator":
                host.factor(name, self.xp.where(law.parameters[0] == (value > 0), 0.0, -np.inf))
            elif spelling == "factor":
                host.factor(name, hosted.log_prob(value))
            elif spelling == "obs_mask":
                host.sample(name, hosted, obs=value, obs_mask=self.seen())
            elif spelling == "mask method":
                host.sample(name, hosted.mask(self.seen()), obs=value)
            else:
                if spelling == "mask":
                    stack.enter_context(host.handlers.mask(mask=self.seen()))
                host.sample(name, hosted, obs=value)

    def chain(self, step, state, length, scan, stack=True):
        if not (scan and self.host.name == "numpyro"):
            return super().chain(step, state, length, scan, stack)
        from numpyro.contrib.control_flow import scan

        data = self.data
        stems = [name.removesuffix("@0") for name in data if name.endswith("@0")]
        inputs = {s: self.xp.stack([data[f"{s}@{t}"] for t in range(length)]) for s in stems}

        def body(state, now):
            self.data = now or {}
            state = step(state)
            return state, state

        _, states = scan(body, state, inputs or None, length=length)
        self.data = data
        if not stack:
            return None
        return states if self.copies is None else states[..., 0].T


def first_places(order):
    """Where each original row first comes."""
    return np.unique(order, return_index=True)[1]


def hosted_model(host, seed, layout):
    """A function of the data, as a kernel takes it."""

    def generated(data):
        Hosted(host, seed, layout, data)

    return generated


def to_host(host, reference, name, layout):
    """The value of one of the reference's sites as the hosted model has it."""
    site = reference.sites[name]
    value = site.value
    if site.axis == reference.rows and layout.order is not None:
        value = value[:, layout.order]
    if layout.copies is None:
        value = value[0] if site.axis else value[0, 0]
    if host.name == "pyro" and site.law.name != "Categorical":
        value = np.asarray(value, float)
    return host.array(value)


def from_host(samples, reference, name, layout):
    """The draws of a site, with the axes (draw, copy) and then those of the reference."""
    site = reference.sites[name]
    if name in samples:
        draws = samples[name]
    else:
        stem, step = name.split("@")
        draws = samples[stem][:, int(step)]
    draws = draws.reshape(len(draws), layout.copies or 1, -1, *site.value.shape[2:])
    if site.axis == reference.rows and layout.order is not None:
        draws = draws[:, :, first_places(layout.order)]
    return draws.astype(float if site.continuous else int)
