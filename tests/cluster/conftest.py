import pytest

from tests.cluster.proxy import Proxy


@pytest.fixture
def database(postgres):
    return postgres.new_database()


@pytest.fixture
def proxy(postgres, database):
    """Its `url` reaches the test's database through it."""
    proxy = Proxy(postgres.port)
    proxy.url = database.replace(f":{postgres.port}/", f":{proxy.port}/")
    yield proxy
    proxy.close()
