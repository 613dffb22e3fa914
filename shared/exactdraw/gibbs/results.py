"""A finished run in the form that ArviZ reads."""

from collections.abc import Mapping
from typing import Any

from exactdraw.backend import Array, Backend
from exactdraw.extras import require
from exactdraw.gibbs.sites import Statement


def inference_data(be: Backend, **groups: Mapping[str, Array]) -> Any:
    """The named groups of arrays, which but for `observed_data` start with (chain, draw)."""
    require("arviz", extra="arviz")
    import arviz

    data = {
        group: {name: be.to_numpy(be.asarray(x)) for name, x in arrays.items()}
        for group, arrays in groups.items()
        if arrays
    }
    # ArviZ 1 takes the groups as one dict. It needs Python 3.12, so both are in use.
    return arviz.from_dict(**data) if arviz.__version__.startswith("0.") else arviz.from_dict(data)


def has_data(statement: Statement) -> bool:
    """Whether a statement is an observation. A `factor` is observed too, but its value is empty."""
    return statement.observed and 0 not in statement.value.shape
