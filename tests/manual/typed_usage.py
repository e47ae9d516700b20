"""A program for type checkers. Each line that they must refuse has an ignore, which they report if unused."""

from typing import Any, assert_type

from pydantic import BaseModel

import hibernate


class Order(BaseModel):
    cents: int


@hibernate.agent
async def support(customer: str, limit: int = 5, *, urgent: bool = False) -> int:
    assert_type(await hibernate.receive("order", model=Order), Order)
    assert_type((await hibernate.receive_request("order", model=Order)).value, Order)
    assert_type(await (await hibernate.spawn(support, "a", id="b")).result(), int)
    await hibernate.spawn(support, 5)  # type: ignore
    return limit


def start(client: hibernate.Client) -> None:
    assert_type(client.start(support, "a").result(), int)
    assert_type(client.start(support, "a", 1, id="b", tags={"c": "d"}).result(), int)
    assert_type(client.start(support, kwargs={"customer": "a"}).result(), int)
    assert_type(client.start("support", 1).result(), Any)
    client.start(support, 5)  # type: ignore
    client.start(support)  # type: ignore
    client.start(support, "a", "b")  # type: ignore
    client.start(support, "a", 1, 2)  # type: ignore
    client.start(support, "a", if_ended="yes")  # type: ignore


async def start_async(client: hibernate.AsyncClient) -> None:
    assert_type(await (await client.start(support, "a", id="b")).result(), int)
    await client.start(support, 5)  # type: ignore
