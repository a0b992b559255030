"""The HTTP side of a stand-in: sockets, the script, rate limits and faults."""

import asyncio
import contextlib
import json
import pickle
import random
import socket
import struct
import subprocess
import sys
import threading
import time
from collections import Counter, deque
from dataclasses import dataclass, replace
from pathlib import Path

from .steps import RESET, STALL, Fail, Raw, RejectedError, Say


@dataclass(frozen=True)
class Received:
    path: str
    headers: dict
    body: dict
    peer: int


@dataclass(frozen=True)
class Piece:
    """A stream event that carries a piece of the answer's text."""

    event: dict


class StandIn:
    """Subclasses give `route`, `error` and `backend`.

    `route(received)` checks a request and returns its last text and a function from a `Say` to a
    JSON object, or to a list of stream events.
    """

    key = "sk-standin-0123456789abcdef"
    model = "standin"
    embed_model = "standin-embed"

    def __init__(self, *, answer=None, delay=0, rate=None, faults=0, seed=0, process=False):
        self.answer, self.delay, self.rate, self.faults = answer, delay, rate, faults
        self.received = []
        self._process = process
        self._random = random.Random(seed)
        self._steps = deque()
        self._admitted = deque()
        self._counts = Counter()

    def script(self, *steps):
        self._steps.extend(steps)

    @property
    def bodies(self):
        return [received.body for received in self.received]

    @property
    def counts(self):
        if not self._process:
            return self._counts.copy()
        self._child.stdin.write(b"\n")
        self._child.stdin.flush()
        return Counter(json.loads(self._child.stdout.readline()))

    def __enter__(self):
        if self._process:
            state = pickle.dumps(self)
            self._child = subprocess.Popen(
                [sys.executable, "-m", __package__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                cwd=Path(__file__).parents[2],
            )
            self._child.stdin.write(state)
            self._child.stdin.flush()
            self.port = int(self._child.stdout.readline())
        else:
            self.start()
        return self

    def __exit__(self, *_):
        if self._process:
            self._child.communicate()
        else:
            self._loop.call_soon_threadsafe(self._stop.set)
            self._thread.join()

    def start(self):
        listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
        self.port = listener.getsockname()[1]
        ready = threading.Event()

        async def serve():
            self._loop, self._stop, self._writers = asyncio.get_running_loop(), asyncio.Event(), {}
            server = await asyncio.start_server(self._connection, sock=listener, backlog=2048)
            ready.set()
            await self._stop.wait()
            self._loop.remove_reader(listener)
            await asyncio.sleep(0.005)  # Lets connections that were just accepted reach _writers.
            server.close()
            for task in self._writers.values():
                task.cancel()
            await asyncio.gather(*self._writers.values())

        self._thread = threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)
        self._thread.start()
        ready.wait()

    async def _connection(self, reader, writer):
        self._writers[writer] = asyncio.current_task()
        self._counts["connections"] += 1
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            with contextlib.suppress(ConnectionError, EOFError, asyncio.CancelledError):
                while True:
                    await self._exchange(reader, writer)
        finally:
            del self._writers[writer]
            writer.transport.abort()

    async def _exchange(self, reader, writer):
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {k.lower(): v.strip() for k, _, v in (line.partition(":") for line in lines)}
        body = json.loads(await reader.readexactly(int(headers.get("content-length", 0))) or "{}")
        received = Received(first.split()[1], headers, body, writer.get_extra_info("peername")[1])
        if not self._process:
            self.received.append(received)
        self._counts["requests"] += 1
        self._counts["active"] += 1
        self._counts["peak"] = max(self._counts["peak"], self._counts["active"])
        try:
            try:
                text, render = self.route(received)
                step = self._next_step(text)
            except RejectedError as error:
                step, render = error.args[0], None
            if delay := self.delay + getattr(step, "delay", 0):
                await asyncio.sleep(delay)
            await self._respond(step, render, received, reader, writer)
        finally:
            self._counts["active"] -= 1

    def _next_step(self, text):
        if self.rate:
            now = time.monotonic()
            while self._admitted and self._admitted[0] <= now - 1:
                self._admitted.popleft()
            if len(self._admitted) >= self.rate:
                self._counts["rejected"] += 1
                return Fail(429, "Rate limit reached.", retry_after=self._admitted[0] + 1 - now)
            self._admitted.append(now)
        step = self._steps.popleft() if self._steps else self.answer
        step = step(text) if callable(step) else f"Echo: {text}" if step is None else step
        step = Say(step) if isinstance(step, str) else step
        if isinstance(step, Say) and self._random.random() < self.faults:
            self._counts["faults"] += 1
            quick = [Fail(429), Fail(500), Fail(503), Fail(502, http=200), RESET]
            quick += [replace(step, cut=1, then=then) for then in (None, RESET, Fail(500))]
            stalls = [STALL, replace(step, cut=1, then=STALL)]  # Rarer: each costs a timeout.
            return self._random.choice(quick * 8 + stalls)
        return step

    async def _respond(self, step, render, received, reader, writer):
        if step in (RESET, STALL):
            await _break(step, reader, writer)
        if isinstance(step, Fail):
            step = self.error(step, received)
        if isinstance(step, Raw):
            reply = step
        elif isinstance(result := render(step), dict):
            reply = Raw(json.dumps(result).encode())
        else:
            return await self._stream(result, step, received, reader, writer)

        if isinstance(reply.body, list):
            writer.write(_head(reply, "Transfer-Encoding: chunked"))
            writer.write(b"".join(map(_chunk, filter(None, reply.body))) + _chunk(b""))
        elif getattr(step, "cut", None) is None:
            writer.write(_head(reply, f"Content-Length: {len(reply.body)}") + reply.body)
        else:
            writer.write(_head(reply, f"Content-Length: {len(reply.body)}") + reply.body[:20])
            await _break(STALL if step.then == STALL else RESET, reader, writer)
        await writer.drain()

    async def _stream(self, events, say, received, reader, writer):
        out = [_head(Raw(b"", "text/event-stream"), "Transfer-Encoding: chunked")]
        if say.cut is not None:
            pieces = [i for i, event in enumerate(events) if isinstance(event, Piece)]
            events = events[: [0, *(i + 1 for i in pieces)][min(say.cut, len(pieces))]]
            if say.then not in (None, RESET, STALL):
                events.append(self.error_event(say.then, received))
        for event in events:
            out.append(_chunk(_sse(event.event if isinstance(event, Piece) else event)))
            if say.pace:
                writer.write(b"".join(out))
                out.clear()
                await writer.drain()
                await asyncio.sleep(say.pace)
        writer.write(b"".join(out))
        if say.then in (RESET, STALL):
            await _break(say.then, reader, writer)
        writer.write(_chunk(b""))
        await writer.drain()

    def error_event(self, fail, received):
        return json.loads(self.error(fail, received).body)


def _head(reply, framing):
    lines = [f"HTTP/1.1 {reply.status} Stand-in", f"Content-Type: {reply.content_type}", framing]
    lines += [f"{name}: {value}" for name, value in reply.headers.items()]
    return "\r\n".join([*lines, "", ""]).encode()


def _chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def _sse(event):
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n".encode()


async def _break(how, reader, writer):
    await writer.drain()
    if how == STALL:
        await reader.read()
    else:
        await asyncio.sleep(0.02)  # A reset would discard what the client has not read yet.
        linger = struct.pack("ii", 1, 0)
        with contextlib.suppress(OSError):
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
    raise ConnectionResetError
