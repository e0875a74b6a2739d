import itertools

import pytest

from e2e.hosts import ClusterNode, Host
from lab.control_plane import ControlPlane

_numbers = itertools.count()


@pytest.fixture(scope="session")
def api(tmp_path_factory):
    plane = ControlPlane(tmp_path_factory.mktemp("control-plane"))
    try:
        plane.start()
        yield plane
    finally:
        plane.stop()


@pytest.fixture
def member(api):
    """A Node object, named unlike any host."""
    return ClusterNode(api, f"gpu-{next(_numbers)}.example")


@pytest.fixture
def hosts(tmp_path):
    made = []

    def make(*description, **options):
        made.append(Host(tmp_path / f"guest{next(_numbers)}", *description, **options))
        return made[-1]

    yield make
    for host in made:
        host.destroy()
