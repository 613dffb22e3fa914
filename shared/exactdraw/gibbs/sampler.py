"""A kernel on one model and its data: the plan, the start of each chain, and the sweeps."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tqdm.auto import tqdm

from exactdraw.backend import Array, Key
from exactdraw.gibbs.pilot import Findings, Pilot
from exactdraw.gibbs.rules import Planning, Settings
from exactdraw.gibbs.standardisation import WIDE
from exactdraw.gibbs.sweep import Chain, Sweep
from exactdraw.gibbs.totals import crossing
from exactdraw.gibbs.update import Assignment, Clock, Update
from exactdraw.model import refusals, start
from exactdraw.model.host import Values
from exactdraw.model.model import Model
from exactdraw.model.verification import Probe

Plan = Callable[[Planning, Sequence[str]], Sequence[Update]]
"""A kernel's choice of updates for some sites."""

# The correlations between sweeps above which a block gets help: by coordinate, and then from NUTS.
_SLOW = 0.8
_STALLED = 0.95
# A pilot run shows a progress bar once it has taken this many seconds.
_PATIENCE = 10
# Enough for every retreat that `Settings` allows.
_MOST_RUNS = 8
_RETRIES = 2


class Sampler:
    """Plans, starts and advances the chains of one kernel.

    Args:
        model: the model.
        plan: the kernel's rules.
        names: the sites to update. Other kernels see to the rest.
        nuts: makes the host's NUTS an update.
        probe: the model's probe, if Python can read its data.
        pilot: whether there will be a pilot run, which needs the whole model and concrete data.
    """

    def __init__(
        self,
        model: Model,
        plan: Plan,
        names: Sequence[str],
        nuts: Any,
        probe: Probe | None = None,
        pilot: bool = True,
    ) -> None:
        self.model = model
        self.names = list(names)
        self._plan = plan
        self.probe = probe
        self._planning = Planning(model, nuts)
        self._sweeps: dict[Settings, Sweep] = {}
        self._pilots: dict[Settings, Pilot] = {}
        self._compiled: dict[Any, Any] = {}
        self._first_findings: Findings | None = None
        self._rescues: list[Values] | None = None
        self.settings = Settings(pilot=pilot)
        """The first chain decides them, so that all chains have states of one structure."""

    def sweep(self, settings: Settings | None = None) -> Sweep:
        settings = settings or self.settings
        if settings not in self._sweeps:
            updates = self._plan(replace(self._planning, settings=settings), self.names)
            self._sweeps[settings] = Sweep(self.model, updates)
        return self._sweeps[settings]

    def start(self, key: Key, given: Values, num_warmup: int) -> Chain:
        """A chain that is ready for the host's warm-up, from a concrete key and starting values."""
        assert self.probe is not None
        search_key, key = self.model.be.split(key)
        starts: Sequence[Values] = start.search(self.probe, search_key, given)
        starts = self.connected(search_key, starts)
        if not self.sweep().needs_pilot:
            return self.sweep().init(key, starts[0], num_warmup)
        chain = self._run_pilot(key, starts)
        # With no warm-up, the user means the chain to go on from exactly these values.
        return chain._replace(values=starts[0]) if given and not num_warmup else chain

    def step(
        self,
        key: Key,
        chain: Chain,
        number: Array,
        num_warmup: int,
        settings: Settings | None = None,
    ) -> Chain:
        """The chain after the sweep with this `number`."""
        sweep = self.sweep(settings)
        chain = chain._replace(values=start.check_given(self.model, chain.values))
        return sweep.step(key, chain, Clock(number, 0 if sweep.needs_pilot else num_warmup))

    def connected(self, key: Key, starts: Sequence[Values]) -> Sequence[Values]:
        """Starts from which the updates reach all that matters, or an error if there are none."""
        if self.probe is not None and self._rescues is None and crossing.doubts(self.sweep()):
            held = {name: x for name, x in starts[0].items() if name not in self.names}
            plain = self.sweep(Settings(pilot=False, adapts=False))
            self._rescues = crossing.check(plain, self.probe, key, held)
        return self._rescues or starts

    def assignments(self) -> list[Assignment]:
        """What the plan does with each site, as far as that is known before the pilot run."""
        return [each for update in self.sweep().updates for each in update.assignments()]

    def _run_pilot(self, key: Key, starts: Sequence[Values]) -> Chain:
        with tqdm(desc="tuning", unit=" sweeps", delay=_PATIENCE, leave=False, disable=None) as bar:
            for attempt in range(_MOST_RUNS):
                chain, findings = self._pilot().run(key, starts, bar.update)
                if self._first_findings is None:
                    safer = self._safer(findings)
                    if safer == self.settings:
                        self._first_findings = findings
                        break
                    self.settings = safer
                elif attempt == _RETRIES or not _is_worse(findings, self._first_findings):
                    break
                else:  # The plan is settled, so a later chain can only try again.
                    key = self.model.be.split(key)[1]
                    starts = [*starts[1:], starts[0]]
        if findings.frozen:
            raise refusals.frozen(findings.frozen)
        return chain

    def _pilot(self) -> Pilot:
        assert self.probe is not None
        if self.settings not in self._pilots:
            self._pilots[self.settings] = Pilot(self.sweep(), self.probe, self._compiled)
        return self._pilots[self.settings]

    def _safer(self, findings: Findings) -> Settings:
        """The settings to try next, which are the present ones if all went well."""
        settings = self.settings
        blocks = self._pilots[settings].blocks
        is_slow = findings.correlation > _SLOW or bool(findings.frozen)
        retreats = [
            (findings.is_inaccurate, {"integrate": False}),
            (is_slow and findings.is_walled_in, {"avoids_walls": True}),
            (is_slow and len(blocks) > 1, {"alternate": False}),
            (is_slow and any(len(block.target.centred) for block in blocks), {"widest": WIDE}),
            (is_slow or findings.is_rough, {"coordinatewise": True}),
            (findings.correlation > _STALLED and not findings.is_rough, {"nuts": True}),
        ]
        options = (replace(settings, **change) for is_wanted, change in retreats if is_wanted)  # type: ignore[arg-type]
        return next((option for option in options if option != settings), settings)


def _is_worse(findings: Findings, first: Findings) -> bool:
    """Whether a later chain met trouble that the first did not."""
    has_stalled = findings.correlation > _STALLED and first.correlation < _SLOW
    return has_stalled or bool(findings.frozen) or findings.is_inaccurate > first.is_inaccurate
