"""Independent coins given their count, and the law of that count.

`arguments` builds a `Law`, and `truncated_bernoulli` and `poisson_binomial` hold its members.
`tilt` and `spectrum` make the count tractable, and `groups` turns groups into rows of a batch.
"""

from exactdraw.counts.truncated_bernoulli import draw, log_chance

__all__ = ["draw", "log_chance"]
