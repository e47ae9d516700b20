import pytest

import hibernate
from hibernate.api.boundaries import Boundary, Request


class Unknown(Request):
    name = "unknown"


@hibernate.agent
async def asks():
    return await Boundary(Unknown())


def test_a_request_with_no_handler_is_an_error_and_gives_no_result(hibernate_env):
    with pytest.raises(NotImplementedError, match="No handler carries out `Unknown`"):
        hibernate_env.client.start(asks).result()
