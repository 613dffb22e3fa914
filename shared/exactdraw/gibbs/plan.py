"""Applying a kernel's rules to the sites that it is given."""

from collections.abc import Callable, Collection, Iterable, Sequence

from exactdraw.gibbs import rules
from exactdraw.gibbs.blocks import BY_USER
from exactdraw.gibbs.rules import Planning, Rule
from exactdraw.gibbs.update import Update
from exactdraw.gibbs.updates.flow import FlowRejection
from exactdraw.model.model import Model
from exactdraw.model.sites import BINARY, CONTINUOUS, SCALAR, Kind


def auto(planning: Planning, names: Sequence[str]) -> list[Update]:
    """The plan of `AutoGibbs`."""
    return _follow(planning, rules.AUTO, names)


def ars(planning: Planning, names: Sequence[str]) -> list[Update]:
    """The plan of `ARS`."""
    require_kind(planning.model, names, SCALAR, "ARS updates continuous sites with scalar supports")
    return _follow(planning, rules.ARS, names)


def subset(planning: Planning, names: Sequence[str]) -> list[Update]:
    """The plan of `SubsetGibbs`."""
    updates = _follow(planning, rules.SUBSET, names)
    gated = {name for update in updates for name in update.writes}
    others = [n for n in names if n not in gated or planning.model.sites[n].kind not in SCALAR]
    rule = (
        "SubsetGibbs updates Bernoulli and TruncatedBernoulli sites and the coefficients they gate"
    )
    require_kind(planning.model, others, BINARY, rule)
    return updates


def rejection(planning: Planning, names: Sequence[str]) -> list[Update]:
    """The plan of `Rejection`."""
    require_kind(planning.model, names, CONTINUOUS, "Rejection updates continuous sites")
    return by_user(planning, names, FlowRejection)


def by_user(
    planning: Planning, names: Sequence[str], make: Callable[[Model, Sequence[str], str], Update]
) -> list[Update]:
    """The plan of one adaptive update of all the sites, which must be continuous."""
    model = planning.model
    require_kind(model, names, CONTINUOUS, "A NUTS or HMC block updates continuous sites")

    def whole(planning: Planning, names: Sequence[str]) -> list[Update]:
        return [make(model, names, BY_USER)] if names and planning.settings.adapts else []

    return _follow(planning, [whole, rules.the_rest], names)


def require_kind(model: Model, names: Iterable[str], kinds: Collection[Kind], rule: str) -> None:
    """Raise, quoting the `rule`, if a site is of none of these kinds."""
    if wrong := [name for name in names if model.sites[name].kind not in kinds]:
        raise ValueError(
            f"{rule}, so it cannot update {wrong}. Give those sites to another block of Gibbs, or "
            "use AutoGibbs."
        )


def _follow(planning: Planning, ordered: Sequence[Rule], names: Sequence[str]) -> list[Update]:
    left = [name for name in names if len(planning.model.active(name))]
    updates: list[Update] = []
    for rule in ordered:
        updates += rule(planning, left)
        taken = {name for update in updates for name in update.takes}
        left = [name for name in left if name not in taken]
    return updates
