import json
import os
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import settings

import jaxcd
from testbed import shapes

# The tests compile far more than they run, and this level compiles about a sixth faster.
os.environ["XLA_FLAGS"] = f"--xla_backend_optimization_level=1 {os.environ.get('XLA_FLAGS', '')}"
shapes.check_all("jaxcd_kernels", "jaxcd")
settings.register_profile("jaxcd", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("jaxcd")
jax.config.update("jax_numpy_rank_promotion", "raise")


def pytest_collection_modifyitems(items):
    """The longest tests come first, so that no worker is left alone with one at the end."""
    longest = ("test_docs.py", "test_sampler.py", "test_processes.py")
    items.sort(key=lambda item: item.path.name not in longest)


@pytest.fixture(scope="session", autouse=True)
def _private_compilation_cache(tmp_path_factory):
    """Keep the command line's cache out of the user's home, and share it among the tests."""
    folder = str(tmp_path_factory.getbasetemp().parent / "jaxcd-compiled")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture
def unoptimised():
    """Halve the time of a test that compiles much and runs little."""
    jax.config.update("jax_disable_most_optimizations", True)
    # Only this setting keeps the slow programs apart from other tests' in JAX's memory.
    jax.config.update("jax_optimization_level", "O1")
    yield
    jax.config.update("jax_disable_most_optimizations", False)
    jax.config.update("jax_optimization_level", "UNKNOWN")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def holzinger():
    return jaxcd.datasets.load("holzinger")


@pytest.fixture(scope="session")
def three_factors():
    return jaxcd.Graph.from_lavaan("a =~ x1 + x2 + x3; b =~ x4 + x5 + x6; c =~ x7 + x8 + x9")


@pytest.fixture(scope="session")
def shared():
    """The folder of outside data and reference results, which is optional."""
    folder = Path(os.environ.get("JAXCD_DATA", Path(__file__).parents[2] / "shared"))
    if not (folder / "reference").is_dir():
        pytest.skip("the outside data are absent")
    return folder


@pytest.fixture(scope="session")
def lavaan_models(shared):
    return json.loads((shared / "reference" / "lavaan.json").read_text())["models"]


@pytest.fixture
def generator():
    return np.random.default_rng(0)
