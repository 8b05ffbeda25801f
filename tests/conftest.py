import pytest
from hypothesis import settings

from coldaisle.synthetic import TIMEZONE, simulate
from tests.support import build

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def simulation(tmp_path_factory):
    """A small simulated cluster's `raw` and `truth` folders. Tests must not change it."""
    folder = tmp_path_factory.mktemp("simulation")
    simulate(folder, seed=7, nodes=60, days=4)
    return folder


@pytest.fixture(scope="session")
def site(simulation):
    """The folder of a site that has been run on `simulation`. Tests must not change it."""
    build(simulation / "site", simulation / "raw", timezone=TIMEZONE)
    return simulation / "site"
