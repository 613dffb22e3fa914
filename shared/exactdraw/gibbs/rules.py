"""Which update moves which site: an ordered list of rules for each kernel.

A rule looks at the sites that no earlier rule has taken, and returns the updates that it makes of
some of them.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from exactdraw.gibbs import collapsing
from exactdraw.gibbs.candidates import Placement
from exactdraw.gibbs.integrals import conjugate, discrete, normal
from exactdraw.gibbs.integrals.integral import Collapse
from exactdraw.gibbs.selection import rules as selection
from exactdraw.gibbs.standardisation import NARROW, find_effects
from exactdraw.gibbs.target import Target
from exactdraw.gibbs.totals import rules as totals
from exactdraw.gibbs.update import Update
from exactdraw.gibbs.updates import subset
from exactdraw.gibbs.updates.ars import Ars
from exactdraw.gibbs.updates.block import MOST_PROPOSED, Block
from exactdraw.gibbs.updates.collapsed import Collapsed
from exactdraw.gibbs.updates.enumeration import Enumeration
from exactdraw.gibbs.updates.jumps import Jumps
from exactdraw.gibbs.updates.slicing import AngleSlices, Slices
from exactdraw.model.conditionals import Conditionals
from exactdraw.model.elements import Elements
from exactdraw.model.model import Model, Role
from exactdraw.model.sites import BINARY, CONTINUOUS, SCALAR, Kind

# Up to this many values, slice steps cost less than the set-up of NUTS.
_FEW = 4
# A sum this short that leaves this few parameters beats plain draws, as proposals fit them all.
_SHORT_SUM = 16
_FEW_PARAMETERS = 8


@dataclass(frozen=True)
class Settings:
    """What a plan may use. The sampler starts from the boldest, and retreats where it must."""

    pilot: bool = True
    """Whether there will be a pilot run, which needs the whole model and concrete data."""
    integrate: bool = True
    alternate: bool = True
    """Whether crossed factors may take turns at being integrated out."""
    widest: int = NARROW
    """The most effects that may be standardised by one Cholesky factor."""
    avoids_walls: bool = False
    """Whether a block leaves out the sites that meet hard constraints, for a later rule to take."""
    coordinatewise: bool = False
    """Whether the sites of a block also move one coordinate at a time."""
    nuts: bool = False
    """Whether they also move by NUTS."""
    adapts: bool = True
    """Whether updates may count on learning during the host's warm-up."""


@dataclass
class Planning:
    """A model, and the analyses of it that its plans share."""

    model: Model
    nuts: Callable[[Model, Sequence[str], str], Update]
    """Makes the host's NUTS an update of some sites, for a reason."""
    settings: Settings = Settings()
    targets: dict[Any, list[Target]] = field(default_factory=dict)

    def of_kind(self, names: Sequence[str], kinds: Collection[Kind]) -> list[str]:
        return [name for name in names if self.model.sites[name].kind in kinds]

    def discrete(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if self.model.sites[name].kind not in CONTINUOUS]


Rule = Callable[[Planning, Sequence[str]], Sequence[Update]]


def angles(planning: Planning, names: Sequence[str]) -> list[Update]:
    return [AngleSlices(planning.model, [name]) for name in planning.of_kind(names, [Kind.ANGLE])]


def without_gradients(planning: Planning, names: Sequence[str]) -> list[Update]:
    model = planning.model
    continuous = planning.of_kind(names, CONTINUOUS)
    if not continuous or model.has_gradient:
        return []
    return [
        Slices(model, group, "the model has no gradient") for group in _alike(model, continuous)
    ]


def labels_with_conjugate_parents(planning: Planning, names: Sequence[str]) -> list[Update]:
    """Plain Gibbs draws, which beat a sum that would leave many parameters behind."""
    model = planning.model
    labels = planning.discrete(names)
    if not (labels and planning.settings.pilot and planning.settings.integrate):
        return []
    integrals: list[Any] = [
        discrete.match(model, group) for group in collapsing.linked_groups(model, labels)
    ]
    parents = planning.of_kind(names, CONTINUOUS)
    # A hierarchy among the parents would mix slowly under plain draws.
    if not all(integrals) or any(model.parents(name) for name in parents):
        return []
    is_short = max(each.passes for each in integrals) <= _SHORT_SUM
    if any(not each.is_whole for each in integrals) or (
        is_short and 0 < collapsing.size_of(model, parents) <= _FEW_PARAMETERS
    ):
        return []
    integrals += [
        conjugate.match(model, name) or normal.match_given_labels(model, name) for name in parents
    ]
    return [Collapsed(Collapse(model, [each])) for each in integrals] if all(integrals) else []


def collapsed_block(planning: Planning, names: Sequence[str]) -> list[Update]:
    """Integrate out what can be, and move the other continuous sites together."""
    settings = planning.settings
    if settings.avoids_walls:
        walled = [n for n in planning.of_kind(names, SCALAR) if _meets_walls(planning.model, [n])]
        names = [name for name in names if name not in walled]
    if not settings.pilot or not planning.of_kind(names, CONTINUOUS):
        return []
    key = (tuple(names), settings.integrate, settings.alternate, settings.widest)
    if key not in planning.targets:
        planning.targets[key] = _targets(planning, names)
    updates: list[Update] = []
    for target in planning.targets[key]:
        collapse = target.collapse
        is_plate = _is_plate(target)
        if not is_plate:
            has_help = settings.coordinatewise
            updates.append(Block(target, has_help) if target.size else Collapsed(collapse))
        for integral in collapse.integrals:
            if not integral.is_whole:
                updates.append(Enumeration(planning.model, integral.names, Placement.NARROW))
        if is_plate or settings.coordinatewise:
            why = "" if is_plate else "as trajectories alone mixed poorly; "
            updates += _by_coordinate(target, why)
        if settings.nuts and target.size:
            updates.append(
                planning.nuts(planning.model, target.names, "as nothing else mixed well")
            )
    return updates


def factorising_subsets(planning: Planning, names: Sequence[str]) -> list[Update]:
    found = (subset.match(planning.model, name) for name in planning.of_kind(names, BINARY))
    return [update for update in found if update]


def independent_or_chained_labels(planning: Planning, names: Sequence[str]) -> list[Update]:
    model = planning.model
    updates: list[Update] = []
    for group in collapsing.linked_groups(model, planning.discrete(names)):
        joint = discrete.match(model, group)
        integrals = (
            [joint] if joint else [discrete.match(model, alike) for alike in _alike(model, group)]
        )
        updates += [Collapsed(Collapse(model, [each]), checked=False) for each in integrals if each]
    return updates


def coupled_labels(planning: Planning, names: Sequence[str]) -> list[Update]:
    return [
        Enumeration(planning.model, group)
        for group in _alike(planning.model, planning.discrete(names))
    ]


def plates_and_walls(planning: Planning, names: Sequence[str]) -> list[Update]:
    """ARS for independent elements, and for those that NUTS would stop dead on."""
    model = planning.model
    updates: list[Update] = []
    for group in _alike(model, planning.of_kind(names, SCALAR)):
        conditionals = Conditionals(Elements(model, group))
        is_plate = conditionals.elements.size > _FEW and (
            conditionals.turns == 1 or conditionals.by_lookup
        )
        # NUTS would run away along an element that a mask leaves flat.
        may_be_flat = any(map(model.has_traced_weight, group))
        if is_plate or may_be_flat or _meets_walls(model, group):
            updates += _ars(model, group)
    return updates


def the_rest(planning: Planning, names: Sequence[str]) -> list[Update]:
    model = planning.model
    if not names:
        return []
    if not planning.settings.adapts:
        return [Ars(model, group) for group in _alike(model, names)]
    if collapsing.size_of(model, names) > _FEW:
        return [
            planning.nuts(
                model, names, "gradients move the remaining continuous sites best as one block"
            )
        ]
    return [Slices(model, group, "too few values to repay NUTS") for group in _alike(model, names)]


def every_element(planning: Planning, names: Sequence[str]) -> list[Update]:
    """ARS on all elements, and interweaving if they include effects and their parameters."""
    model = planning.model
    updates = [update for group in _alike(model, names) for update in _ars(model, group)]
    if planning.settings.pilot and names:
        if tuple(names) not in planning.targets:
            planning.targets[tuple(names)] = [
                Target(Collapse(model), names, find_effects(model, names))
            ]
        (target,) = planning.targets[tuple(names)]
        if target.effects and target.plain.size:
            updates.insert(0, Block(target, has_help=True))
    return updates


AUTO: Sequence[Rule] = (
    angles,
    without_gradients,
    totals.tied_sites,
    selection.gated_coins,
    labels_with_conjugate_parents,
    collapsed_block,
    factorising_subsets,
    independent_or_chained_labels,
    selection.coupled_coins,
    coupled_labels,
    plates_and_walls,
    the_rest,
)
ARS: Sequence[Rule] = (angles, without_gradients, every_element)
SUBSET: Sequence[Rule] = (
    totals.tied_sites,
    selection.coins_with_their_block,
    factorising_subsets,
    independent_or_chained_labels,
    selection.coupled_coins,
    coupled_labels,
)


def _targets(planning: Planning, names: Sequence[str]) -> list[Target]:
    model = planning.model
    collapse = (
        collapsing.most_that_can_go(model, names)
        if planning.settings.integrate
        else Collapse(model)
    )
    left = [name for name in planning.of_kind(names, CONTINUOUS) if name not in collapse.names]
    turns = (
        collapsing.crossed(model, [*collapse.names, *left], collapse)
        if planning.settings.alternate
        else []
    )
    return [
        Target(each, moving, find_effects(model, moving, each.names, planning.settings.widest))
        for each, moving in turns or [(collapse, left)]
    ]


def _meets_walls(model: Model, names: Sequence[str]) -> bool:
    """Whether some values in the supports of these sites may have zero density."""
    has_wall = any(term.role is Role.WALL for term in model.terms_on(names))
    return has_wall or model.has_hard_constraint(names)


def _is_plate(target: Target) -> bool:
    """Whether the block is many independent values, for which ARS is as good as any joint move."""
    model = target.model
    if target.size <= MOST_PROPOSED or not all(e.has_labels for e in target.collapse.integrals):
        return False
    is_scalar = all(model.sites[name].kind in SCALAR for name in target.names)
    return is_scalar and Conditionals(Elements(model, target.names)).turns == 1


def _by_coordinate(target: Target, why: str) -> list[Update]:
    """ARS on a block. Labels stay summed, so that an effect can cross between their modes."""
    model, integrals = target.collapse.model, target.collapse.integrals
    sums = Collapse(model, integrals if any(each.has_labels for each in integrals) else ())
    inner = [u for group in _alike(model, target.names) for u in _ars(sums.reduced, group, why)]
    return [Collapsed(sums, update) if sums.integrals else update for update in inner]


def _ars(model: Model, group: Sequence[str], why: str = "") -> list[Update]:
    return [Ars(model, group, why), Jumps(model, group)]


def _alike(model: Model, names: Sequence[str]) -> list[list[str]]:
    """Groups that one update moves as a vector: all scalars, and the sites of a Python loop."""
    groups = defaultdict(list)
    # A site goes alone if it moves the support, or the mass beyond an edge, of another.
    linked = {parent for name in names for parent in model.transform_parents(name)}
    for name in names:
        site = model.sites[name]
        if model.opaque or (name in linked or model.support_parents(name)):
            key: Any = name
        elif site.size == 1:
            key = site.kind
        else:
            key = (site.kind, site.shape, model.factors[name].family)
        groups[key].append(name)
    return list(groups.values())
