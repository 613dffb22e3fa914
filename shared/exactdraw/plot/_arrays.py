"""Either host's arrays in a form that Matplotlib takes."""

from typing import Any

import numpy as np


def floats(x: Any) -> np.ndarray:
    """The values of an array on any device, with or without a gradient."""
    return np.asarray(x.tolist(), dtype=float)
