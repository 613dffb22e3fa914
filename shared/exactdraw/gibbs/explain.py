"""A plan in plain words."""

from collections.abc import Sequence

from exactdraw.gibbs.update import Assignment
from exactdraw.model.model import Model

_SLOW_PATH = (
    "The model uses its latent values in ways that cannot be traced, so it is run anew for each "
    "evaluation. It is far faster with `where` in place of `if`, and `stack` in place of lists."
)


def describe(model: Model, assignments: Sequence[Assignment]) -> str:
    """A table with a line for each site and each sampler that moves it, and any advice."""
    rows = [("site", "shape", "sampler", "why")]
    for name, site in model.sites.items():
        own = [(each.sampler, each.reason) for each in assignments if name in each.sites]
        unused = [("none", "masked or empty, so no part of the model depends on it")]
        rows += [(name, str(site.shape), *line) for line in dict.fromkeys(own) or unused]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([*lines, "", _SLOW_PATH] if model.opaque else lines)
