import itertools

import pytest

from e2e.agent.cluster import Cluster
from e2e.hosts import ClusterNode
from lab.container import Image
from lab.control_plane import CONTROLLERS

_numbers = itertools.count()


@pytest.fixture(scope="package")
def image(api, tmp_path_factory):
    api.start_controllers()
    yield Image.build(tmp_path_factory.mktemp("image"))
    api.stop(*CONTROLLERS)


@pytest.fixture
def clusters(api, image, hosts):
    """Makes a running node: clusters("H100-80:2"), clusters("MI300X:2", "pod-driver")."""
    made = []

    def make(*description, name=None):
        made.append(Cluster(image, hosts(*description), ClusterNode(api, name or f"node-{next(_numbers)}")))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture
def mig(clusters):
    """Two H100s in `7g`, with a device plugin and the agent."""
    cluster = clusters("H100-80:2")
    cluster.start("7g")
    return cluster
