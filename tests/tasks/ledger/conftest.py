import pytest

from support.ledger.desk import Desk, own_redis


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with own_redis(tmp_path_factory.mktemp("redis")) as made:
        yield made


@pytest.fixture
def desk(client):
    return Desk(client)
