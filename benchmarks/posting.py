"""A load of HTTP requests that costs the sender little, as it shares the machine with the server."""

import asyncio
import re
import socket
import time

import uvloop

from .bench import require
from .processes import Daemon


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def await_port(daemon: Daemon, port: int) -> None:
    def listening() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    daemon.until(listening)


def post_rate(port: int, token: str, connections: int, each: int) -> float:
    """Each connection submits once before the clock starts, then `each` times more, one after another."""

    async def post(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, count: int) -> None:
        for n in range(count):
            body = f'{{"tasklet": "basic.noop", "kwargs": {{"n": {n}}}}}'
            writer.write(
                f"POST /api/submit HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n"
                f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
            )
            head = await reader.readuntil(b"\r\n\r\n")
            answer = await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
            require(head.startswith(b"HTTP/1.1 200"), f"a submit was refused: {answer!r}")

    async def measure() -> float:
        streams = [await asyncio.open_connection("127.0.0.1", port) for _ in range(connections)]
        await asyncio.gather(*(post(*stream, 1) for stream in streams))
        await asyncio.sleep(1)  # For what a server still does after it has begun to listen.
        began = time.perf_counter()
        await asyncio.gather(*(post(*stream, each) for stream in streams))
        seconds = time.perf_counter() - began
        for _, writer in streams:
            writer.close()
        return connections * each / seconds

    return uvloop.run(measure())
