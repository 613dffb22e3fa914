"""Exact draws for Pyro."""

# ruff: noqa: E402, F403
from exactdraw.extras import require

require("pyro", extra="pyro")

from exactdraw_pyro.api_counts import *
from exactdraw_pyro.api_envelope import *
from exactdraw_pyro.api_gibbs import *
from exactdraw_pyro.api_rejection import *
