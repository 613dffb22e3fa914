"""Seizure counts in a trial of an epilepsy drug: a Poisson model with two random effects."""

from functools import partial

import arviz as az
import matplotlib.pyplot as plt
import numpy as np

from examples.common import compare, reference, run, table

COEFFICIENTS = ["a0", "aBase", "aTrt", "aBT", "aAge", "aV4"]


def load(host):
    rows = table("epil")
    base = np.log(rows.base / 4)
    X = np.column_stack([base, rows.trt, rows.trt * base, np.log(rows.age), rows.V4])
    X = np.column_stack([np.ones(len(X)), X - X.mean(axis=0)])
    return host.array(X), host.array(rows.subject - 1), host.array(rows.y * 1.0)


def model(host, X, subject, y):
    dist = host.dist
    a = host.sample("a", dist.Normal(0.0, 100.0).expand([6]).to_event(1))
    precision = host.sample("precision", dist.Gamma(0.001, 0.001).expand([2]).to_event(1))
    sigma = host.deterministic("sigma", precision**-0.5)
    with host.plate("subjects", 59):
        u = host.sample("u", dist.Normal(0.0, sigma[0]))
    with host.plate("visits", len(y)):
        e = host.sample("e", dist.Normal(0.0, sigma[1]))
        host.sample("y", dist.Poisson(host.xp.exp(X @ a + u[subject] + e)), obs=y)


def main(host, quick):
    epil, data = partial(model, host), load(host)
    # AutoGibbs is Gibbs([(ARS(epil), ["u", "e"]), (NUTS(epil), None)]), with interweaving added.
    kernel = host.ed.AutoGibbs(epil)
    print(host.ed.explain(kernel, *data))
    warmup, samples = (500, 4000) if host.name == "numpyro" else (200, 250 if quick else 600)
    draws = host.mcmc(
        kernel, *data, warmup=warmup, samples=samples, progress=not quick
    ).get_samples()
    chains = np.column_stack([host.numpy(draws["a"]), host.numpy(draws["sigma"])]).T

    jags = reference("epil")["posterior"]
    figure, axes = plt.subplots(2, 4, figsize=(10, 4.5), layout="constrained")
    for name, chain, ax in zip(
        [*COEFFICIENTS, "sigma_u", "sigma_e"], chains, axes.flat, strict=True
    ):
        error = np.hypot(az.mcse(chain[None]).item(), jags[name]["mcse"])
        compare(name, chain.mean(), jags[name]["mean"], 4 * error)
        ax.hist(chain, bins=30, density=True, color="C0", alpha=0.7, label="AutoGibbs")
        ax.axvline(jags[name]["mean"], color="C3", label="JAGS mean")
        ax.set(title=name, yticks=[])
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


if __name__ == "__main__":
    run(main)
