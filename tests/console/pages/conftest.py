import time

import pytest

from simulator import load_history
from tests.console.pages.furnished import simulated_cluster
from tests.rigs.prometheus import Prometheus


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A simulated cluster, and the URL of a real Prometheus that holds its last half hour."""
    spec = simulated_cluster()
    with Prometheus(tmp_path_factory.mktemp("history"), out_of_order=False) as server:
        load_history(spec, server.url, time.time() - 2000, time.time())
        yield spec, server.url
