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
