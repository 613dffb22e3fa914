"""The three kernels under test, built for a generated model."""

KERNELS = "AutoGibbs", "ARS", "Gibbs"


def build(host, name, model, reference):
    """The kernel of that name, with `AutoGibbs` as a block for any sites that it does not take.

    "ARS" gives every continuous site with a scalar support to `ARS`. "Gibbs" gives it only the
    effects, with NUTS on the other such sites and `SubsetGibbs` on the coins.
    """
    ed = host.ed
    if name == "AutoGibbs":
        return ed.AutoGibbs(model)
    shares = {ed.AutoGibbs: [], ed.SubsetGibbs: [], ed.ARS: [], host.NUTS: []}
    for site_name, site in reference.sites.items():
        if site.spelling == "obs_mask":
            site_name += "_unobserved"
        elif site.spelling is not None:
            continue
        if site.in_scan and host.name == "numpyro":
            site_name = site_name.split("@")[0]
        share = shares[_sampler(host, name, site_name, site)]
        if site_name not in share:
            share.append(site_name)
    blocks = [(kernel(model), sites) for kernel, sites in shares.items() if sites]
    if name == "ARS" and len(blocks) == 1:
        return blocks[0][0]
    return ed.Gibbs(blocks)


def _sampler(host, kernel, name, site):
    support = site.law.family.support
    if support == "coin" and kernel == "Gibbs" and site.spelling is None:
        return host.ed.SubsetGibbs
    if support != "interval":
        return host.ed.AutoGibbs
    # NumPyro's `Gibbs` refuses a support that depends on another block.
    is_effect = site.axis is not None or "@" in name or site.in_scan or name == "bound"
    return host.ed.ARS if kernel == "ARS" or is_effect else host.NUTS
