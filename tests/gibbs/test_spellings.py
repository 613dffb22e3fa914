"""Operations that a trace of the model can get wrong. Each has a run of its own, because one that
is found out sends the whole model down the slow path, which would hide the others."""

import numpy as np
import pytest
from scipy import special

from tests.calibration.errors import assert_mean
from tests.hosts import HOSTS

Y = np.array([1.5, -0.5, 1.0, 0.3, 2.0, -1.0])


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def short_run(host, model, samples=600):
    mcmc = host.mcmc(host.ed.AutoGibbs(model), warmup=100, samples=samples)
    return {name: host.numpy(x) for name, x in mcmc.get_samples().items()}


@pytest.mark.parametrize("spelling", ["Tensor", slow("new"), slow("data")])
def test_latent_values_in_a_new_tensor(spelling):
    import torch

    host = HOSTS["pyro"]("float32")
    y = host.array([3.0, -2.0])
    build = {"Tensor": torch.Tensor, "new": y.new, "data": lambda x: torch.tensor(data=x)}[spelling]

    def model():
        a = host.sample("a", host.dist.Normal(0.0, 1.0))
        b = host.sample("b", host.dist.Normal(0.0, 1.0))
        host.sample("y", host.dist.Normal(build([a, b]), 1.0).to_event(1), obs=y)

    draws = short_run(host, model)
    assert_mean(np.stack([draws["a"], draws["b"]], 1), [1.5, -1.0], 0.1)


@pytest.mark.parametrize("name", [slow("pyro"), "numpyro"])
def test_latent_values_in_a_list_of_indices(name):
    host = HOSTS[name]("float32")
    table = np.array([[0.0, 1.0, 2.0], [1.0, -1.0, 0.5]])
    y = np.array([[2.0, 0.5], [0.0, -1.0]])

    def model():
        uniform = host.dist.Categorical(host.array(np.full(3, 1 / 3)))
        a = host.sample("a", uniform)
        b = host.sample("b", uniform)
        means = host.array(table)[:, [a, b]]
        host.sample("y", host.dist.Normal(means, 1.0).to_event(2), obs=host.array(y))

    draws = short_run(host, model)
    found = np.stack([draws["a"], draws["b"]], 1)[..., None] == np.arange(3)
    expected = special.softmax(-((y[..., None] - table[:, None]) ** 2).sum(0) / 2, axis=1)
    assert_mean(found, expected, 0.04)


@pytest.mark.slow
def test_support_whose_size_is_read_in_python():
    host = HOSTS["pyro"]("float32")

    def model():
        n = host.sample("n", host.dist.Categorical(host.array(np.ones(4))))
        host.sample("j", host.dist.Categorical(host.array(np.ones(int(n) + 1))))

    draws = short_run(host, model, samples=1500)
    assert (draws["j"] <= draws["n"]).all()
    assert_mean(draws["j"] == 0, np.mean(1 / np.arange(1, 5)), 0.03)


def power_spectrum(x):
    import torch

    f = torch.fft.fft(x + 0.5)
    return (f * f.conj()).real / 6 + x


def inverse_transform(x):
    import torch

    f = torch.fft.ifft(x)
    return 3 * (f.real + f.imag)


def written_to_out(x):
    import torch

    result = torch.zeros(6)
    torch.tanh(x.detach(), out=result)
    return 2 * result


def strided(x):
    return (2 * x).as_strided((3, 2), (1, 3)).reshape(6)


def changed_by_numpy(x):
    import torch

    memory = np.ones(6, "float32")
    shared = torch.from_numpy(memory)
    first = x + shared
    memory[:] = -2
    return first + shared


def read_by_numpy(x):
    import torch

    memory = np.zeros(6, "float32")
    torch.from_numpy(memory).copy_(x.detach())
    return torch.tensor(2 * memory)


def through_a_reference(x):
    import jax

    reference = jax.new_ref(0 * x)
    reference[...] = x[::-1]
    reference[1:] += x[1:]
    return reference[...]


def applied_to_a_slice(x):
    import jax

    return x.at[1:].apply(jax.numpy.tanh)


@pytest.mark.parametrize(
    ("name", "function", "in_numpy"),
    [
        ("pyro", power_spectrum, lambda x: abs(np.fft.fft(x + 0.5)) ** 2 / 6 + x),
        slow("pyro", inverse_transform, lambda x: 3 * ((1 - 1j) * np.fft.ifft(x)).real),
        slow("pyro", written_to_out, lambda x: 2 * np.tanh(x)),
        slow("pyro", strided, lambda x: 2 * x[:, [0, 3, 1, 4, 2, 5]]),
        ("pyro", changed_by_numpy, lambda x: x - 1),
        slow("pyro", read_by_numpy, lambda x: 2 * x),
        ("numpyro", through_a_reference, lambda x: x[:, ::-1] + x * (np.arange(6) > 0)),
        ("numpyro", applied_to_a_slice, lambda x: np.where(np.arange(6) > 0, np.tanh(x), x)),
    ],
)
def test_unusual_operation(name, function, in_numpy):
    host = HOSTS[name]("float32")

    def model():
        with host.plate("elements", 6):
            x = host.sample("x", host.dist.Normal(0.0, 1.0))
            host.sample("y", host.dist.Normal(function(x), 1.0), obs=host.array(Y))

    prior = np.random.default_rng(0).normal(size=(400_000, 6))
    means = in_numpy(prior)
    np.testing.assert_allclose(host.numpy(function(host.array(prior[0]))), means[0], atol=1e-5)
    weights = special.softmax(-((Y - means) ** 2).sum(1) / 2)

    assert "x" in host.ed.explain(host.ed.AutoGibbs(model))
    x = short_run(host, model)["x"]
    assert_mean(x, weights @ prior, 0.1)
    assert_mean(((Y - in_numpy(x)) ** 2).mean(1), weights @ ((Y - means) ** 2).mean(1), 0.1)
