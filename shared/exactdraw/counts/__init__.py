"""Independent coins given their count, and the law of that count.

`arguments` builds a `Law`; `tilt` and `spectrum` make its count tractable; `density`, `moments`,
`information` and `sampling` answer from those.
"""

from exactdraw.counts.sampling import draw

__all__ = ["draw"]
