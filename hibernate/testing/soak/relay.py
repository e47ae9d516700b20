"""A process between the product and Redis. It loses replies, and looks for planted values in requests."""

import asyncio
import contextlib
import os
import random
import socket
from pathlib import Path

from hibernate.testing.soak.board import open_board
from hibernate.testing.soak.evidence import Evidence, Planted
from hibernate.testing.soak.scenario import LONGEST_PLANTED

_READ_BYTES = 2**16


def relay(folder: Path, group: int, listener: socket.socket, values: list[tuple[str, int]]) -> None:
    os.setpgid(0, group)
    board, planted, leaks = open_board(folder), Planted(values), Evidence(folder).leaks

    async def pass_requests(client: asyncio.StreamReader, redis: asyncio.StreamWriter) -> None:
        tail = b""
        with contextlib.suppress(OSError), contextlib.closing(redis):
            while request := await client.read(_READ_BYTES):
                redis.write(request)
                planted.report(tail + request, "Redis", leaks)
                tail = (tail + request)[-LONGEST_PLANTED:]
                await redis.drain()

    async def pass_replies(redis: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        while reply := await redis.read(_READ_BYTES):
            if random.random() < board.redis_loss:
                board.lost_replies += 1
                return
            client.write(reply)
            await client.drain()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError), contextlib.closing(writer):
            if port := board.redis_port:
                replies, requests = await asyncio.open_connection("127.0.0.1", port)
                passing = asyncio.create_task(pass_requests(reader, requests))
                try:
                    # Redis may have been replaced meanwhile, by one whose clock is not set yet.
                    if board.redis_port:
                        await pass_replies(replies, writer)
                finally:
                    passing.cancel()
                    requests.close()

    async def main() -> None:
        await (await asyncio.start_server(serve, sock=listener)).serve_forever()

    asyncio.run(main())
