"""NumPyro's `Gibbs`, with the statistics of its blocks in view."""

from typing import Any

from numpyro import infer, validation_enabled


class Gibbs(infer.Gibbs):
    """`numpyro.infer.Gibbs`, which also keeps its blocks' divergences and statistics.

    The host's own class works with every exactdraw kernel, but drops these unless each is named in
    `extra_fields`, so `to_arviz` cannot report them.

    Args:
        blocks: pairs of a kernel and its sites. The sites are names, a function that picks names
            from a trace, or None for all that are left.

    Example:
        >>> def model():
        ...     scale = numpyro.sample("scale", dist.HalfNormal(1))
        ...     numpyro.sample("theta", dist.Normal(0, scale).expand([5]))
        >>> kernel = ed.Gibbs([(ed.ARS(model), ["theta"]), (NUTS(model), None)])
        >>> [line.split()[2] for line in ed.explain(kernel).splitlines()]
        ['sampler', 'NUTS', 'ARS']
    """

    def init(self, *args: Any, **kwargs: Any) -> Any:
        # It first runs the model on draws from the prior, which under vague priors are no valid
        # parameters. The blocks then find, and check, starting values of their own.
        with validation_enabled(False):
            return super().init(*args, **kwargs)

    @property
    def default_fields(self) -> tuple[str, ...]:
        return (
            "z",
            *(
                f"block_states.{k}.{field}"
                for k, (kernel, _) in enumerate(self.blocks)
                for field in kernel.default_fields
                if field != kernel.sample_field
            ),
        )
