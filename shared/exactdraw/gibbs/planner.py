"""Which move updates which site, and why."""

from collections.abc import Collection, Iterable, Sequence

from exactdraw.gibbs.block import Block
from exactdraw.gibbs.lanes import Lanes
from exactdraw.gibbs.model import Model
from exactdraw.gibbs.moves.ars import Ars
from exactdraw.gibbs.moves.coordinates import Coordinates
from exactdraw.gibbs.moves.discrete import Discrete, choices
from exactdraw.gibbs.moves.interweave import Interweave
from exactdraw.gibbs.moves.reflection import ArsWithOverrelaxation, ArsWithReflection
from exactdraw.gibbs.moves.subset import Subset, likelihood_lanes
from exactdraw.gibbs.sites import BINARY, CONTINUOUS, SCALAR, Kind
from exactdraw.gibbs.sweep import Move, Task

Plan = tuple[Task, ...]

# Up to this many continuous values are shared parameters, too few to repay the set-up of NUTS.
_FEW = 4
_MAX_INTERWOVEN = 32
_LONG_FIELD = 16
_LARGE_PLATE = 300
# `AutoGibbs` stops proposing once all but this share of a plate has moved.
_MAY_SIT_OUT = 0.15
# Interweaving does the work for shared parameters; their own update is a safety net.
_SAFETY_PERIOD = 32


def plan_ars(model: Model, names: Sequence[str]) -> Plan:
    require_kind(model, names, SCALAR, "ARS updates continuous sites with scalar supports")
    names = _not_empty(model, names)
    effects = [name for name in names if _is_plate(model, name)]
    shared = [name for name in names if name not in effects]
    updates = [_ars(model, name, shared, may_sit_out=0) for name in names]
    return (*updates, *(_interweaving(model, shared, effects) if effects else ()))


def plan_subset(model: Model, names: Sequence[str]) -> Plan:
    names = _not_empty(model, names)
    tasks = _coin_tasks(model, names)
    rule = (
        "SubsetGibbs updates Bernoulli and TruncatedBernoulli sites and the coefficients they gate"
    )
    require_kind(model, _left_by(tasks, names), BINARY, rule)
    return tuple(tasks)


def plan_auto(model: Model, names: Sequence[str], nuts: type[Move]) -> Plan:
    names = _not_empty(model, names)
    tasks = _coin_tasks(model, names)
    tasks += [
        _discrete(model, name)
        for name in _left_by(tasks, names)
        if model.sites[name].kind not in CONTINUOUS
    ]
    rest = _left_by(tasks, names)
    effects = [name for name in rest if _is_plate(model, name)]
    # NUTS stops dead at the edge of a support that moves, while a hull takes it as a wall.
    walled = [n for n in rest if model.sites[n].kind in SCALAR and n in _support_parents(model)]
    shared = [name for name in rest if name not in effects]
    tasks += [_ars(model, n, shared, _MAY_SIT_OUT) for n in rest if n in effects or n in walled]
    rest = _left_by(tasks, names)
    if not rest:
        return tuple(tasks)
    if tasks and Block(model, rest).size <= _FEW:
        woven = _interweaving(model, rest, effects)
        period = _SAFETY_PERIOD if effects and woven and woven[0].sites == tuple(rest) else 1
        return (
            *tasks,
            Task(Coordinates, tuple(rest), "too few values to repay NUTS", None, period),
            *woven,
        )
    joint = Task(nuts, tuple(rest), "; ".join(_nuts_reasons(model, rest)))
    return (*tasks, joint, *(_interweaving(model, rest, effects) if effects else ()))


def require_kind(model: Model, names: Iterable[str], kinds: Collection[Kind], rule: str) -> None:
    wrong = [name for name in names if model.sites[name].kind not in kinds]
    if wrong:
        raise ValueError(
            f"{rule}, so it cannot update {wrong}. Give those sites to another block of Gibbs, or "
            "use AutoGibbs."
        )


def _not_empty(model: Model, names: Sequence[str]) -> list[str]:
    return [name for name in names if model.size(name)]


def _left_by(tasks: Iterable[Task], names: Sequence[str]) -> list[str]:
    taken = {name for task in tasks for name in task.sites}
    return [name for name in names if name not in taken]


def _support_parents(model: Model) -> set[str]:
    """The sites on which the support of another site, latent or observed, depends."""
    return {
        p for what, name in model.nodes if what == "inside" for p in model.support_parents(name)
    }


def _is_plate(model: Model, name: str) -> bool:
    scalar = model.sites[name].kind in SCALAR
    return scalar and model.size(name) > _FEW and Lanes(model, [name]).independent


def _turns(lanes: Lanes, units: str = "elements") -> str:
    if lanes.units == 1:
        return "a single value"
    if lanes.independent:
        return f"{lanes.units:,} conditionally independent {units}, updated at once"
    if not isinstance(lanes.colours, int):
        return f"{units} that are grouped anew in each sweep, as the indices are traced"
    how = "one at a time" if lanes.count == 1 else f"in {lanes.colours} interleaved groups"
    return f"{lanes.units:,} {units} coupled by {lanes.cause}, updated {how}"


def _ars(model: Model, name: str, shared: Sequence[str], may_sit_out: float) -> Task:
    lanes = Lanes(model, [name])
    move: type[Move] = Ars
    if may_sit_out and _is_plate(model, name):
        others = [other for other in model.sites if other != name and _is_plate(model, other)]
        if not set(model.terms([name])).isdisjoint(model.terms(others)):
            move = ArsWithOverrelaxation
        elif lanes.count >= _LARGE_PLATE:
            move = ArsWithReflection
    return Task(move, (name,), _turns(lanes), may_sit_out, waits=_waits(model, name, shared))


def _waits(model: Model, name: str, shared: Sequence[str]) -> bool:
    """Whether a site is a plate that should let the `shared` sites fit the data first.

    Random effects would soak up the error of the starting coefficients, and give it back slowly.
    """
    data = model.terms([name], without=[("log_prob", name), ("inside", name)])
    return _is_plate(model, name) and not set(data).isdisjoint(model.terms(shared))


def _discrete(model: Model, name: str) -> Task:
    if model.sites[name].kind is Kind.SUBSET:
        raise ValueError(f"The prior of site {name!r} depends on the site itself. Split the site.")
    options = choices(model, name)
    how = "slice steps" if options is None else f"exact draws among {len(options)} values"
    unit = model.sites[name].shape[-1] if model.sites[name].kind is Kind.ONE_HOT else 1
    return Task(Discrete, (name,), f"{how}; {_turns(Lanes(model, [name], unit))}")


def _coin_tasks(model: Model, names: Sequence[str]) -> list[Task]:
    tasks: list[Task] = []
    for name in names:
        if model.sites[name].kind not in BINARY:
            continue
        if name in model.parents(name, "logits", "at_least", "at_most"):
            tasks.append(_discrete(model, name))
            continue
        gated = [other for other in _left_by(tasks, names) if _gates(model, name, other)]
        sites = (name, *gated[:1])
        lanes = likelihood_lanes(model, sites)
        if not gated and _is_long_field(model, lanes, name):
            tasks.append(_discrete(model, name))
            continue
        reason = (
            "the likelihood factorises over the coins, so they are drawn exactly and at once"
            if lanes.independent
            else f"coins coupled by {lanes.cause or 'traced indices'}, so flip and swap moves"
        )
        if gated:
            reason += f"; each element of {gated[0]} moves with the coin of {name} that gates it"
        tasks.append(Task(Subset, sites, reason))
    return tasks


def _is_long_field(model: Model, lanes: Lanes, name: str) -> bool:
    """Whether free coins in long rows touch only their neighbours, so many can move at once."""
    free = model.sites[name].kind is Kind.COINS
    return free and not lanes.independent and min(lanes.count, lanes.shape[-1]) >= _LONG_FIELD


def _gates(model: Model, coins: str, name: str) -> bool:
    """Whether a site looks like coefficients of these coins. A wrong guess only costs time."""
    site = model.sites[name]
    if site.kind not in SCALAR or site.shape != model.sites[coins].shape or not site.shape:
        return False
    own_prior = Lanes(model, [name], without=set(model.terms([name])) - {("log_prob", name)})
    return (
        own_prior.independent
        and name not in model.parents(coins, "log_prob", "inside")
        and not model.support_parents(name)
        and not set(model.terms([coins])).isdisjoint(model.terms([name]))
    )


def _interweaving(model: Model, shared: Sequence[str], effects: Sequence[str]) -> list[Task]:
    """A joint move of the shared parameters, if it can do more than their own updates."""
    unsettled = _support_parents(model) | {n for n in model.sites if model.support_parents(n)}
    shared, effects = ([n for n in names if n not in unsettled] for names in (shared, effects))
    while Block(model, shared).size > _MAX_INTERWOVEN:
        shared.remove(max(shared, key=model.size))
    if Block(model, shared).size < (1 if effects else 2):
        return []
    held = f" while the standardised {', '.join(effects)} stay fixed" if effects else ""
    waits = any(_waits(model, name, shared) for name in effects)
    return [Task(Interweave, tuple(shared), f"redrawn together{held}", tuple(effects), waits=waits)]


def _nuts_reasons(model: Model, names: Sequence[str]) -> Iterable[str]:
    yield "gradients move the remaining continuous sites best as one block"
    for name in names:
        if model.sites[name].kind is Kind.JOINT:
            yield f"{name} has a joint constraint"
        elif cause := Lanes(model, [name]).cause:
            yield f"{name} is coupled by {cause}"
