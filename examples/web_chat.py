"""A web endpoint that streams chats, with their tool calls, to many people at once.

python examples/web_chat.py --model local
curl -X POST localhost:8080/chats
curl -N localhost:8080/chats/ID --json '{"message": "What is the weather in Oslo?"}'
"""

import argparse
import json
import logging
import secrets
from collections import OrderedDict

from aiohttp import web

from onetwo_py import ot
from onetwo_py.agents import Chat, ToolRegistry
from onetwo_py.core.errors import OneTwoError

MAX_CHATS = 10_000
MAX_TURNS = 20

tools = ToolRegistry()


@tools.tool(timeout=30)
async def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    return f"It is sunny in {city}."


def make_app(backend):
    """One backend serves every chat, so they share its connections and its rate limits."""
    chats = OrderedDict()

    async def start(request):
        key = secrets.token_urlsafe()  # Whoever has it can use the chat, so it cannot be guessed.
        chats[key] = Chat("You are a helpful assistant.", backend=backend, tools=tools)
        if len(chats) > MAX_CHATS:
            chats.popitem(last=False)
        return web.json_response({"id": key})

    async def talk(request):
        message, key = await read_message(request), request.match_info["id"]
        if key not in chats:
            raise web.HTTPNotFound(text="No such chat. Start one with POST /chats.")
        chats.move_to_end(key)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        async for event in answer(chats[key], message):
            await response.write(f"data: {json.dumps(event)}\n\n".encode())
        return response

    app = web.Application()
    app.add_routes([web.post("/chats", start), web.post("/chats/{id}", talk)])
    return app


async def read_message(request):
    """Takes text alone: a list or a dict would let a client write the system's turns."""
    try:
        body = await request.json()
    except ValueError:
        body = None
    match body:
        case {"message": str(message)} if message.strip():
            return message
    raise web.HTTPBadRequest(text='Send JSON such as {"message": "Hello"}.')


async def answer(chat, message):
    chat.trim(MAX_TURNS)
    events = ot.events(chat.turn(message))
    try:
        async for event in events:
            if event.kind == "text":
                yield {"text": event.text}
            elif event.kind == "tool_call":
                yield {"tool": event.call.name}
    except OneTwoError:
        logging.exception("A turn failed.")  # A provider's own words are for the log alone.
        yield {"error": "The model could not answer. Try again."}
    else:
        yield {"done": events.result.stop_reason, "tokens": events.result.usage.total_tokens}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Serves chats on this machine.")
    parser.add_argument("--model", default="local", help="openai:NAME, gemini:NAME or local")
    parser.add_argument("--port", type=int, default=8080)
    args = parser.parse_args()
    # With handler_cancellation, a visitor who leaves stops the request that was made for them.
    app = make_app(ot.backend(args.model, max_tokens=500))
    web.run_app(app, host="127.0.0.1", port=args.port, handler_cancellation=True)
