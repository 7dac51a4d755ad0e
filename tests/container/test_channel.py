"""A channel that another thread also writes to."""

import asyncio
import socket

from tasklet_container.container.channel import Channel


def test_a_threads_bytes_never_land_inside_a_message_or_in_a_closed_channel():
    async def check():
        ours, theirs = socket.socketpair()
        channel, large = Channel(ours, lambda: None, lambda: None), bytes(4 << 20)
        with theirs, theirs.makefile("rb") as incoming:
            channel.send(large)
            start = theirs.recv(len(large))  # Now the socket has room, but the message is half sent.
            assert not channel.send_from_thread(b"early")
            assert start + await asyncio.to_thread(incoming.read, len(large) - len(start)) == large
            assert channel.send_from_thread(b"in turn")
            channel.close()
            assert not channel.send_from_thread(b"late")
            assert incoming.read() == b"in turn"

    asyncio.run(check())
