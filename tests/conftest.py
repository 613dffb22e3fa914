import os
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

# Two virtual devices for the scale-out tests. One thread each, as pytest runs two workers.
os.environ["JAX_NUM_CPU_DEVICES"] = "2"
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["MPLBACKEND"] = "Agg"
# Most of the time goes into compiling, which the older of XLA's two emitters does a third faster.
# Later versions have dropped it, and abort on a flag that they do not know.
if version("jaxlib").startswith("0.10."):
    os.environ["XLA_FLAGS"] = "--xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parent.parent / ".jax_cache"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")

import pytest
from hypothesis import HealthCheck, settings

from tests.hosts import HOSTS

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for marker in item.iter_markers("slow_in"):
            if marker.args[0] in item.callspec.id.split("-"):
                item.add_marker(pytest.mark.slow)


@pytest.fixture(params=HOSTS)
def host(request):
    """Each adapter, in float64."""
    return HOSTS[request.param]()


@pytest.fixture(params=[(h, d) for h in HOSTS for d in ("float64", "float32")], ids="-".join)
def any_host(request):
    """Each adapter, in each precision."""
    name, dtype = request.param
    return HOSTS[name](dtype)


@pytest.fixture(params=HOSTS)
def single_host(request):
    """Each adapter, in float32."""
    return HOSTS[request.param]("float32")


@pytest.fixture
def numpyro_host():
    return HOSTS["numpyro"]()


@pytest.fixture
def pyro_host():
    return HOSTS["pyro"]()


@pytest.fixture
def be(host):
    """The backend of `host`."""
    module = import_module(f"exactdraw_{host.name}.backend")
    return module.JAX if host.name == "numpyro" else module.TORCH
