"""An exact draw of some sites, after any update of others on the model without them."""

from collections.abc import Sequence
from typing import Any

from exactdraw.backend import Key
from exactdraw.gibbs.integrals.integral import Collapse
from exactdraw.gibbs.update import Assignment, Clock, Step, Update
from exactdraw.model.host import Values


class Collapsed(Update):
    """A blocked Gibbs step.

    Args:
        collapse: the sites to draw exactly.
        inner: an update of the reduced model, or None for a plain Gibbs draw.
        checked: whether the pilot run must check the algebra of the integrals.
    """

    def __init__(
        self, collapse: Collapse, inner: Update | None = None, checked: bool = True
    ) -> None:
        super().__init__(collapse.model, inner.sites if inner else (), "")
        self._collapse = collapse
        self._inner = inner
        self.integrated = collapse.names
        self.statistics = inner.statistics if inner else ()
        self.needs_pilot = checked

    def init(self, key: Key, values: Values, num_warmup: int) -> tuple[Any, Any]:
        inner = self._inner.init(key, values, num_warmup) if self._inner else ()
        return self._collapse.init(values), inner

    def step(self, key: Key, values: Values, tuning: tuple[Any, Any], clock: Clock) -> Step:
        prepare_key, inner_key, redraw_key = self.be.split(key, 3)
        integrals, inner_tuning = tuning
        step = Step(self._collapse.prepare(prepare_key, values, integrals, self.sites), (), {})
        if self._inner:
            step = self._inner.step(inner_key, step.values, inner_tuning, clock)
        values, discrepancy = self._collapse.redraw(redraw_key, step.values)
        statistics = step.statistics | ({"discrepancy": discrepancy} if clock.is_pilot else {})
        return Step(
            values, (self._collapse.learn(values, integrals, clock), step.tuning), statistics
        )

    def assignments(self) -> Sequence[Assignment]:  # type: ignore[override]
        if self._inner:
            return self._inner.assignments()
        return [Assignment(each.label, each.names, each.how) for each in self._collapse.integrals]
