"""Pictures of envelopes, rejection runs and inclusion probabilities."""

# ruff: noqa: E402
from exactdraw.extras import require

require("matplotlib", extra="plot")

from exactdraw.plot._envelope import envelope
from exactdraw.plot._inclusion import inclusion
from exactdraw.plot._rejection import rejection

__all__ = ["envelope", "inclusion", "rejection"]
