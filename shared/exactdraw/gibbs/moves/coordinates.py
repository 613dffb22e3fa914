"""A slice step on each coordinate of a few continuous sites."""

from typing import Any

from exactdraw.backend import Array, Key
from exactdraw.gibbs.block import Block
from exactdraw.gibbs.model import Model, Values
from exactdraw.gibbs.moves.adaptation import Moments, learning_rate
from exactdraw.gibbs.moves.slicing import Slicer, random_width
from exactdraw.gibbs.sweep import Clock, Move, Statistics, Task


class Coordinates(Move):
    """It needs no gradient and almost no tuning, and takes the edge of a support in its stride."""

    label = "slice"

    def __init__(self, model: Model, task: Task, num_warmup: int) -> None:
        super().__init__(model, task, num_warmup)
        self.block = Block(model, task.sites)
        self._slicer = Slicer(model, self._density)

    def init(self, key: Key, values: Values) -> Moments:
        return Moments.standard(self.model, self.block.size)

    def step(
        self, key: Key, values: Values, tuning: Moments, clock: Clock
    ) -> tuple[Values, Moments, Statistics]:
        be, model, (key, width_key) = self.be, self.model, self.be.split(key)

        def slide(state: tuple[Key, Array], item: tuple[Array, Array]) -> tuple[Any, None]:
            (key, here), point, (axis, width) = be.split(state[0]), state[1], item
            offset = self._slicer.offset(here, (values, point, axis), width, width > 0)
            return (key, point + offset * axis), None

        items = model.identity(self.block.size), random_width(model, width_key, tuning.variance)
        (_, point), _ = be.scan(slide, (key, self.block.flatten(values)), items)
        rate = learning_rate(model, clock) * clock.warming
        return self.block.unflatten(values, point)[0], tuning.add(model, point, rate), {}

    def _density(self, context: tuple[Values, Array, Array], offset: Array) -> Array:
        values, point, axis = context
        return self.block.log_density(values, point + offset * axis)
