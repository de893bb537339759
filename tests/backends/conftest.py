import pytest

from support.proxy import Proxy
from support.servers import SERVERS


@pytest.fixture(params=SERVERS)
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def proxy(server):
    with Proxy(server) as relay:
        yield relay
