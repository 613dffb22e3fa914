"""Eight models of the zoo in Pyro, as users write them and in the form that suits NUTS best."""

from functools import partial

import pyro.distributions as dist
import torch
from pyro import deterministic, factor, plate, poutine, sample


def vague_sd(name):
    precision = sample(name + "_precision", dist.Gamma(1e-3, 1e-3))
    return deterministic(name, precision**-0.5)


def effects(name, mean, sd, centred):
    if centred:
        return sample(name, dist.Normal(mean, sd))
    return deterministic(name, mean + sd * sample(name + "_raw", dist.Normal(0.0, 1.0)))


def coefficients(name, size, sd):
    return sample(name, dist.Normal(0.0, sd).expand([size]).to_event(1))


def eight_schools(y, sigma, centred=True):
    mu = sample("mu", dist.Normal(0.0, 5.0))
    tau = sample("tau", dist.HalfCauchy(5.0))
    with plate("schools", len(y)):
        sample("y", dist.Normal(effects("theta", mu, tau, centred), sigma), obs=y)


def rats(y, x):
    mu_a = sample("mu_a", dist.Normal(0.0, 1000.0))
    mu_b = sample("mu_b", dist.Normal(0.0, 1000.0))
    sd_a, sd_b, sd_y = map(vague_sd, ["sd_a", "sd_b", "sd_y"])
    with plate("rats", len(y)):
        a = sample("a", dist.Normal(mu_a, sd_a))
        b = sample("b", dist.Normal(mu_b, sd_b))
        sample("y", dist.Normal(a[:, None] + b[:, None] * x, sd_y).to_event(1), obs=y)


def seeds(y, n, X, centred=True):
    beta = coefficients("beta", 4, 1000.0)
    sd = vague_sd("sd")
    with plate("plates", len(y)):
        sample("y", dist.Binomial(n, logits=X @ beta + effects("b", 0.0, sd, centred)), obs=y)


def pumps(y, t):
    alpha = sample("alpha", dist.Exponential(1.0))
    beta = sample("beta", dist.Gamma(0.1, 1.0))
    with plate("pumps", len(y)):
        sample("y", dist.Poisson(sample("theta", dist.Gamma(alpha, beta)) * t), obs=y)


def eyes(y, summed=False):
    w = sample("w", dist.Dirichlet(torch.ones(2)))
    low = sample("low", dist.Normal(535.0, 20.0))
    gap = sample("gap", dist.HalfNormal(20.0))
    sd = sample("sd", dist.HalfNormal(10.0))
    with plate("eyes", len(y)):
        if summed:
            each = dist.Normal(low + gap * torch.arange(2), sd).log_prob(y[:, None])
            factor("y", torch.logsumexp(w.log() + each, -1))
        else:
            sample("y", dist.Normal(low + gap * sample("z", dist.Categorical(w)), sd), obs=y)


def occupancy(y, seen, date, X, summed=False):
    logits = X @ coefficients("beta", 4, 2.0)
    alpha = coefficients("alpha", 2, 2.0)
    detection = torch.sigmoid(alpha[0] + alpha[1] * date)
    if summed:
        present = (seen * dist.Bernoulli(detection).log_prob(y)).sum(-1) + logits.sigmoid().log()
        absent = torch.logaddexp(present, (-logits).sigmoid().log())
        factor("y", torch.where((y * seen).sum(-1) > 0, present, absent).sum())
        return
    with plate("sites", len(y), dim=-2):
        z = sample("z", dist.Bernoulli(logits=logits[:, None]))
        with plate("visits", 3), poutine.mask(mask=seen == 1):
            sample("y", dist.Bernoulli(z * detection), obs=y)


def local_level(y, centred=True):
    start = sample("start", dist.Normal(10.0, 5.0))
    sd_y = deterministic("sd_y", sample("precision_y", dist.Gamma(1.0, 0.1)) ** -0.5)
    sd_x = deterministic("sd_x", sample("precision_x", dist.Gamma(1.0, 0.1)) ** -0.5)
    if centred:
        flat = dist.ImproperUniform(dist.constraints.real_vector, (), y.shape)
        walk = sample("walk", flat)
        steps = torch.cat([walk[:1], walk[1:] - walk[:-1]])
        factor("steps", dist.Normal(0.0, sd_x).log_prob(steps).sum())
    else:
        walk = sd_x * coefficients("raw", len(y), 1.0).cumsum(0)
    deterministic("last", start + walk[-1])
    sample("y", dist.Normal(start + walk, sd_y).to_event(1), obs=y)


def probit(X, y, summed=False):
    mean = sample("intercept", dist.Normal(0.0, 5.0)) + X @ coefficients("beta", 7, 5.0)
    with plate("women", len(y)):
        if summed:
            factor("y", torch.special.log_ndtr((2 * y - 1) * mean))
        else:
            z = sample("z", dist.Normal(mean, 1.0))
            factor("y", torch.where((z > 0) == (y == 1), 0.0, -torch.inf))


# name: (the model, its best form for NUTS)
ZOO = {
    "eight_schools": (eight_schools, partial(eight_schools, centred=False)),
    "rats": (rats, rats),
    "seeds": (seeds, partial(seeds, centred=False)),
    "pumps": (pumps, pumps),
    "eyes": (eyes, partial(eyes, summed=True)),
    "occupancy": (occupancy, partial(occupancy, summed=True)),
    "local_level": (local_level, partial(local_level, centred=False)),
    "probit": (probit, partial(probit, summed=True)),
}
