"""The Poisson model of seizure counts with two random effects, for either host."""

import numpy as np

from tests.public_data import table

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
