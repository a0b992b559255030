"""Tools and checks that the tests of agents share."""

from onetwo_py.backends import FakeBackend
from onetwo_py.core.content import ToolCall


def weather(city: str) -> dict:
    """Tells the weather."""
    return {"city": city, "celsius": 3}


OSLO, LIMA = ToolCall("weather", {"city": "Oslo"}), ToolCall("weather", {"city": "Lima"})


def script(*replies, **settings):
    backend = FakeBackend(replies, **settings)
    backend.register()
    return backend


def roles(messages):
    return [message.role for message in messages]


def results(messages):
    return [result for message in messages for result in message.tool_results]


def assert_sendable(messages):
    """Each call is followed at once by its result, and each result follows its call."""
    owed = []
    for message in messages:
        if message.role == "tool":
            assert [result.call_id for result in message.tool_results] == owed[:1] != []
            del owed[0]
        else:
            assert owed == []
            owed = [call.id for call in message.tool_calls]
    assert owed == []
