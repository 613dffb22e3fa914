"""Pictures of envelopes, rejection runs and inclusion probabilities."""

from exactdraw.extras import require

require("matplotlib", extra="plot")
