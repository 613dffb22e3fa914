"""Exact draws for NumPyro."""

# ruff: noqa: E402, F403
from exactdraw.extras import require

require("numpyro", extra="numpyro")

from exactdraw_numpyro.api_counts import *
from exactdraw_numpyro.api_envelope import *
from exactdraw_numpyro.api_gibbs import *
from exactdraw_numpyro.api_rejection import *
