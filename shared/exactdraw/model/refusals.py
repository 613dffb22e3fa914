"""The errors for models that no kernel here can sample correctly."""

from collections.abc import Collection, Sequence


def subsampling(plate: str) -> ValueError:
    return ValueError(
        f"Plate {plate!r} subsamples its data, but a Gibbs update needs the whole likelihood. "
        "Remove the subsampling."
    )


def changing_structure(names: Collection[str]) -> ValueError:
    return ValueError(
        f"Sites {sorted(names)} come and go, or change shape, between runs of the model. Sample "
        "every site in every run, and switch its effect with `where` or a mask."
    )


def branching(sites_so_far: Sequence[str]) -> ValueError:
    return ValueError(
        f"After sites {list(sites_so_far)}, the model branches in Python on a sampled value, which "
        "cannot be compiled. Sample every site in every run, and choose between them with `where`."
    )


def hidden_randomness(sites: Collection[str]) -> ValueError:
    return ValueError(
        f"The densities of sites {sorted(sites)} differ between runs at the same values. Draw "
        "every random number in the model with a `sample` statement."
    )


def own_support(name: str) -> ValueError:
    return ValueError(
        f"The support of site {name!r} depends on the site's own earlier elements. Sample it on a "
        "fixed support, such as (0, 1), and rescale it."
    )


def unsupported(name: str, law: object) -> ValueError:
    return ValueError(
        f"Site {name!r} is a latent {type(law).__name__}, which exactdraw cannot sample. Observe "
        "it, or write it in terms of other distributions."
    )


def no_start(names: Collection[str], given: Collection[str]) -> ValueError:
    remedy = f"the starting values given for {sorted(given)}" if given else "its data"
    return ValueError(
        f"Found no valid starting point: the log density of sites {list(names)} stays infinite or "
        f"NaN. Check the model and {remedy}. If a hard constraint is only hard to meet, give "
        "starting values that meet it. They are on the constrained scale."
    )


def no_traced_start(names: Collection[str]) -> RuntimeWarning:
    return RuntimeWarning(
        f"Found no valid starting point on traced data: the log density of sites {list(names)} "
        "stays infinite or NaN, so this chain's draws are NaN or -1. Give starting values, or call "
        "MCMC.run outside jit and vmap, where the search is more thorough."
    )


def large_counts(names: Collection[str], limit: float) -> ValueError:
    return ValueError(
        f"A fixed sum holds counts of sites {list(names)} above {limit:,.0f}, where rounding "
        "errors swamp their log density. Use float64, or model them as continuous."
    )


def frozen(names: Collection[str]) -> ValueError:
    return ValueError(
        f"No update could move sites {list(names)} during warm-up, so the chain would stand still. "
        "If a hard constraint fixes them, compute them from the other sites instead of sampling "
        "them. If they vary by less than the dtype resolves, centre the data or use float64."
    )


def tied_across_blocks(inside: Collection[str], outside: Collection[str]) -> ValueError:
    return ValueError(
        f"A fixed sum ties sites {list(inside)} to {list(outside)}, which are in another block, so "
        "neither block could move that sum from one to the other. Give them all to one AutoGibbs."
    )


def constrained_across_blocks(
    statement: str, inside: Collection[str], outside: Collection[str]
) -> ValueError:
    return ValueError(
        f"The hard constraint in {statement!r} ties sites {list(inside)} to {list(outside)}, which "
        "are in another block, so each block could hold the other still. Give them all to one "
        "AutoGibbs."
    )


def untried(statements: Collection[str]) -> RuntimeWarning:
    return RuntimeWarning(
        "Found too few independent starting points to try whether the moves can cross the "
        f"constraints in {list(statements)}. The chain may never leave the part in which it "
        "starts, so compare chains from different starting values."
    )


def disconnected(names: Collection[str], statements: Collection[str]) -> ValueError:
    return ValueError(
        f"The constraints in {list(statements)} tie sites {list(names)} in a way that no move can "
        "cross: chains from different starting points never met. Sample fewer sites and compute "
        "the others from them, write the constraints as sums, or soften them."
    )
