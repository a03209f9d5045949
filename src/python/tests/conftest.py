import os

import pytest
from judges import Embedded, Hive
from sparks import cluster, session


@pytest.fixture
def site(tmp_path, request):
    """The suite against Hive names a session of Hive's. Without one, tests run on the embedded warehouse."""
    if "HIVE_SESSION_PORT" in os.environ:
        return Hive(request.node.name)
    return Embedded(tmp_path / "warehouse")


@pytest.fixture
def warehouse(site):
    return site.warehouse


@pytest.fixture(scope="session")
def workers(tmp_path_factory):
    """The address and the workers of a standalone cluster, if one is asked for."""
    if "SPARK_STANDALONE" not in os.environ:
        yield "local[2,2]", []
        return
    with cluster(tmp_path_factory.mktemp("cluster")) as started:
        yield started


@pytest.fixture(scope="session")
def spark(workers, tmp_path_factory):
    with session(workers[0], tmp_path_factory.mktemp("spark")) as started:
        yield started
