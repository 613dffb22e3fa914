"""The rules that choose an update for coins and the coefficients that they gate."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from exactdraw.gibbs.integrals import discrete
from exactdraw.gibbs.selection import gates, predictor, prior, slab
from exactdraw.gibbs.selection.flips import Flips
from exactdraw.gibbs.selection.regression import Regression
from exactdraw.gibbs.update import Update
from exactdraw.gibbs.updates.slicing import Slices
from exactdraw.model.conditionals import Conditionals
from exactdraw.model.elements import Elements
from exactdraw.model.model import Model
from exactdraw.model.sites import BINARY, Kind

if TYPE_CHECKING:
    from exactdraw.gibbs.rules import Planning

# Coins that take more turns than this are too tightly coupled to be drawn a colour at a time.
_MOST_TURNS = 16

Owners = Callable[[Model, str, str], np.ndarray | None]


def gated_coins(planning: "Planning", names: Sequence[str]) -> list[Update]:
    """Coins with their coefficients, unless a later rule can sum the coins out."""
    model = planning.model
    can_sum = planning.settings.pilot and planning.settings.integrate
    coins = [
        name
        for name in planning.of_kind(names, BINARY)
        if not (can_sum and discrete.match(model, [name]))
    ]
    return _with_coefficients(planning, coins, names, gates.owners)


def coins_with_their_block(planning: "Planning", names: Sequence[str]) -> list[Update]:
    """Coins with the continuous sites that the user put beside them."""

    def owners(model: Model, coins: str, name: str) -> np.ndarray | None:
        found = gates.owners(model, coins, name)
        return gates.by_shape(model, coins, name) if found is None else found

    return _with_coefficients(planning, planning.of_kind(names, BINARY), names, owners)


def coupled_coins(planning: "Planning", names: Sequence[str]) -> list[Update]:
    """Coins that draws of one at a time would leave frozen, or slow to trade places."""
    model = planning.model
    return [
        Flips(model, name, {})
        for name in planning.of_kind(names, BINARY)
        if model.sites[name].kind is Kind.SUBSET
        or Conditionals(Elements(model, [name])).turns > _MOST_TURNS
    ]


def _with_coefficients(
    planning: "Planning", coins: Sequence[str], names: Sequence[str], owners: Owners
) -> list[Update]:
    model = planning.model
    updates: list[Update] = []
    refreshed: dict[str, Update] = {}
    for name in coins:
        found = {other: owners(model, name, other) for other in names}
        gated = {other: each for other, each in found.items() if each is not None}
        gated = {n: each for n, each in gated.items() if not model.support_parents(n) & set(gated)}
        if regression := _regression(planning, name, list(gated), names):
            updates.append(regression)
            # Proposals that ignore a bound fail where it binds, so those sites also move apart.
            if regression.bounded:
                others = [other for other in names if other not in regression.bounded]
                updates += filter(None, [_regression(planning, name, list(gated), others)])
                updates += [Slices(model, [x], "in case a bound binds") for x in regression.bounded]
            continue
        if gated:
            updates.append(Flips(model, name, gated))
        for other in gated.keys() - refreshed.keys():
            refreshed[other] = Slices(model, [other], "between the flips of their coins")
    return [*updates, *(refreshed[name] for name in names if name in refreshed)]


def _regression(
    planning: "Planning", coins: str, gated: Sequence[str], names: Sequence[str]
) -> Regression | None:
    """The update of a gated linear predictor, whose design Python must be able to read."""
    model = planning.model
    if not (planning.settings.adapts and prior.has_odds(model, coins)):
        return None
    for name in gated:
        found = slab.is_slab(model, name, coins) and predictor.find(model, coins, name, names)
        if found:
            return Regression(found, names)
    return None
