"""The active coordinates of some sites as one flat vector, and the terms that rest on them."""

from collections.abc import Collection, Mapping
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack

from exactdraw.backend import Array
from exactdraw.model.host import Values
from exactdraw.model.model import Model, Role, Term
from exactdraw.model.sites import Kind
from exactdraw.tracing.dependence import Incidence

# A term's incidence is spelled out in full up to this many entries, and beyond it joins everything.
_MOST_ENTRIES = 2**22


class Elements:
    """Some sites, in the model's order. Sites written in a Python loop thus become one vector."""

    def __init__(self, model: Model, names: Collection[str]) -> None:
        self.model = model
        self.names = [name for name in model.sites if name in names and len(model.active(name))]
        ends = np.cumsum([len(model.active(name)) for name in self.names], dtype=int).tolist()
        self.slices = {
            name: slice(end - len(model.active(name)), end)
            for name, end in zip(self.names, ends, strict=True)
        }
        self.size: int = ends[-1] if ends else 0

    @cached_property
    def terms(self) -> list[Term]:
        """The terms on these sites. Their own mass beyond an edge is for other sites' updates."""
        return [
            term
            for term in self.model.terms_on(self.names)
            if not (term.role is Role.EDGE and term.site in self.names)
        ]

    @cached_property
    def incidence(self) -> dict[Term, Incidence]:
        """For each of the `terms`, the coordinates on which each of its elements depends."""
        by_site = {name: self.model.dependence(name) for name in self.names}
        return {term: self._incidence(term, by_site) for term in self.terms}

    @cached_property
    def cause(self) -> str | None:
        """An operation that joins different elements of one site, if there is any."""
        found = (each for name in self.names for each in self.model.dependence(name).values())
        return next((each.cause for each in found if each.cause), None)

    @cached_property
    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        """The vectors of the least and of the greatest values of discrete sites."""
        ends = {name: ends_of(self.model, name) for name in self.names}
        low, high = (self.spread({name: ends[name][side] for name in ends}) for side in (0, 1))
        return low, high

    def join(self, arrays: Mapping[str, Array | float]) -> Array:
        """The vector of the active coordinates, from an array of coordinates for each site."""
        model = self.model
        xp = model.be.xp
        parts = [model.zeros(0)] if not self.names else []
        for name in self.names:
            whole = xp.broadcast_to(model.array(arrays[name]), model.sites[name].free_shape)
            flat = xp.reshape(whole, (-1,))
            is_whole = len(model.active(name)) == flat.shape[0]
            parts.append(flat if is_whole else flat[model.index(model.active(name))])
        return xp.concat(parts) if len(parts) > 1 else parts[0]

    def part(self, vector: Array, name: str) -> Array:
        """The coordinates of one site in its own shape. Those that are not active get any value."""
        model = self.model
        site = model.sites[name]
        flat = vector if len(self.names) == 1 else vector[self.slices[name]]
        if flat.shape[0] < site.free_size:
            nearest = np.searchsorted(model.active(name), np.arange(site.free_size))
            flat = flat[model.index(np.minimum(nearest, flat.shape[0] - 1))]
        return model.be.xp.reshape(flat, site.free_shape)

    def parts(self, vector: Array) -> dict[str, Array]:
        """The `part` of each site. Neighbours of one shape are cut apart in one operation."""
        model = self.model
        xp = model.be.xp

        def whole_shape(name: str) -> Any:
            site = model.sites[name]
            return site.free_shape if len(model.active(name)) == site.free_size else name

        found = {}
        for shape, run in groupby(self.names, whole_shape):
            first, *others = run
            if not others:
                found[first] = self.part(vector, first)
                continue
            flat = vector[self.slices[first].start : self.slices[others[-1]].stop]
            rows = xp.unstack(xp.reshape(flat, (1 + len(others), *shape)))
            found |= dict(zip([first, *others], rows, strict=True))
        return found

    def with_site(self, values: Values, name: str, new: Array) -> Values:
        """`values` with the active elements of a site replaced."""
        model = self.model
        xp = model.be.xp
        site = model.sites[name]
        new = xp.astype(new, site.dtype, copy=False)
        if len(model.active(name)) < site.free_size:
            active = model.seed_incidence(name)[:, model.active(name)].sum(axis=1) > 0
            new = xp.where(model.index(active.reshape(site.shape)) > 0, new, values[name])
        return {**values, name: new}

    def take(self, values: Values) -> Array:
        """The vector of the values of scalar or discrete sites. A one-hot row gives its class."""
        xp = self.model.be.xp
        arrays = {name: values[name] for name in self.names}
        for name in self.names:
            if self.model.sites[name].kind is Kind.ONE_HOT:
                arrays[name] = xp.argmax(values[name], axis=-1)
        return self.join(arrays)

    def put(self, values: Values, vector: Array) -> Values:
        """The inverse of `take`."""
        for name, new in self.parts(vector).items():
            if self.model.sites[name].kind is Kind.ONE_HOT:
                new = new[..., None] == self.model.array(np.arange(self.model.sites[name].unit))
            values = self.with_site(values, name, new)
        return values

    def spread(self, by_site: dict[str, Any]) -> np.ndarray:
        """`join` for NumPy arrays or numbers."""
        parts = [
            np.broadcast_to(by_site[name], self.model.sites[name].free_shape).reshape(-1)
            for name in self.names
        ]
        actives = (self.model.active(name) for name in self.names)
        return np.concatenate([part[active] for part, active in zip(parts, actives, strict=True)])

    def _incidence(self, term: Term, by_site: dict[str, Any]) -> Incidence:
        rows = term.node.size
        blocks = []
        for name, found in by_site.items():
            width = len(self.model.active(name))
            if term not in found:
                blocks.append(csr_array((rows, width), dtype=bool))
            elif found[term].incidence is not None:
                blocks.append(found[term].incidence)
            elif width == self.size or rows * width > _MOST_ENTRIES:
                return None
            else:
                blocks.append(csr_array(np.ones((rows, width), bool)))
        return csr_array(hstack(blocks, format="csr")) if len(blocks) > 1 else blocks[0]


def ends_of(model: Model, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value of each discrete element, whatever the other sites are."""
    site = model.sites[name]
    if site.kind is Kind.ONE_HOT:
        return np.array(0.0), np.array(site.unit - 1.0)
    factor = model.factors[name]
    ends = [model.known(end) if end else None for end in (factor.low, factor.high)]
    low, high = (
        np.asarray(bound if known is None else known, float)
        for known, bound in zip(ends, model.intervals[name], strict=True)
    )
    return np.ceil(low), np.floor(high)
