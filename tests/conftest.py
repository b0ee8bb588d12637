"""Run the kernels with bounds checks, which they do not have in production."""

import os
from pathlib import Path

import pytest

# Numba reads these on import. Its cache does not tell checked builds from unchecked ones, so they get their own.
os.environ["NUMBA_BOUNDSCHECK"] = "1"
os.environ["NUMBA_CACHE_DIR"] = str(Path(__file__).parents[1] / ".pytest_cache" / "numba")

pytest.register_assert_rewrite("helpers")


@pytest.fixture(autouse=True)
def only_built_in_networks():
    """Training with a module class registers it."""
    from deepcross.nn import NETWORKS

    before = dict(NETWORKS)
    yield
    NETWORKS.clear()
    NETWORKS.update(before)
