"""The language of the generated models, which `Reference` and `Hosted` both interpret.

A model is a function of a `Program`. It makes its choices from the seed in the same order on every
run, so a seed names one model. A batched program holds many copies of that model: a scalar then has
shape (copies, 1), and a site on an axis has shape (copies, size), each followed by its event axes.
"""

from typing import NamedTuple

import numpy as np


class Axis(NamedTuple):
    """A plate, or an event axis of independent elements."""

    name: str
    size: int
    as_event: bool = False


class Units(NamedTuple):
    """A measurement of x is recorded as origin + unit * x."""

    unit: float = 1.0
    origin: float = 0.0


STANDARD = Units()


class Program:
    """Choices and array operations. An interpreter adds `xp`, `constant` and the statements.

    The statements are `sample(name, law, axis)`, `observe(name, law, axis, spelling)` and
    `chain(step, first, length, scan)`, which repeats `step` and returns its states as an axis.
    """

    def __init__(self, seed, units, copies):
        self.rng = np.random.default_rng(seed)
        self.unit, self.origin = units
        self.copies = copies
        self.choices = []
        self.suffix = ""
        self.rows = Axis("rows", int(self.rng.choice([12, 24, 40])))

    def choose(self, label, *options):
        """One of the options, which is noted for the model's description."""
        option = options[self.rng.integers(len(options))]
        self.choices.append((label, getattr(option, "__name__", str(option))))
        return option

    def by_row(self, column):
        """A column of the table of data."""
        return self.constant(column)

    def weights(self, column):
        """A column that is 0 in rows that were added under a mask."""
        return self.by_row(column)

    def seen(self):
        """The rows that a mask leaves."""
        return self.by_row(np.arange(self.rows.size) % 4 != 1)

    def take(self, x, index):
        """`x[index]` for a latent `x` on an axis."""
        if self.copies is None:
            return x[index]
        return x[self.constant(np.arange(self.copies)[:, None]), index]

    def look_up(self, table, index):
        """`table[index]` for a constant table."""
        return self.constant(table)[index]

    def dot(self, matrix, x):
        return matrix @ x if self.copies is None else x @ matrix.T

    def join(self, scalars):
        """Scalar sites as one axis."""
        return self.xp.stack(scalars) if self.copies is None else self.xp.concat(scalars, axis=1)

    def spread(self, vector):
        """The event of a site outside all plates as an axis."""
        return vector if self.copies is None else vector[:, 0]

    def sigmoid(self, x):
        return 1 / (1 + self.xp.exp(-x))

    def chain(self, step, state, length, scan, stack=True):
        """A Python loop, in which step t names its sites `name@t`. Only scalar states stack."""
        states = []
        for t in range(length):
            self.suffix = f"@{t}"
            state = step(state)
            states.append(state)
        self.suffix = ""
        return self.join(states) if stack else None
