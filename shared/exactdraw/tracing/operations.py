"""The host-neutral names of the operations that the analyses understand."""

from enum import Enum, auto


class Op(Enum):
    """What a node does to its `operands`. An adapter gives `OTHER` to all that it cannot name."""

    OTHER = auto()

    COPY = auto()
    """Every element is kept, equally often: a reshape, a broadcast or a cast that loses nothing."""
    MOVE = auto()
    """Each element is one of the operands' elements, or 0: indexing, slicing, joining."""
    SELECT = auto()
    """The first operand where the only control is true, and the second elsewhere."""
    EXTREME = auto()
    """The least or the greatest of some of the operands' elements."""
    SUM = auto()
    """A sum over some axes."""
    ACCUMULATE = auto()
    """Any other sum of elements with positive weights: a running sum, a mean, a scatter-add."""

    ADD = auto()
    SUBTRACT = auto()
    NEGATE = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    POWER = auto()
    PRODUCT = auto()
    """A matrix product."""
    SOLVE = auto()
    """A linear system whose matrix is the control, and whose right-hand side is the operand."""

    ABS = auto()
    EXP = auto()
    LOG = auto()
    SIGMOID = auto()

    LESS = auto()
    """The first operand is below the second, strictly or not."""
    EQUAL = auto()
    UNEQUAL = auto()
    NOT = auto()
    AND = auto()
    OR = auto()
    ALL = auto()
    ANY = auto()
