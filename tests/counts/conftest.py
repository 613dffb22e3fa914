import jax
import pytest

from tests.hosts import HOSTS


@pytest.fixture(params=["numpyro-float32", "pyro-float64", "pyro-float32"])
def lean_host(request):
    """`any_host` less one compilation, for code that does not depend on the precision."""
    name, dtype = request.param.split("-")
    return HOSTS[name](dtype)


@pytest.fixture(autouse=True)
def quick_compilation():
    """These tests compile many programs and run each for a moment."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
