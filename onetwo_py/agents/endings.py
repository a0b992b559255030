"""Ready-made tools that end a turn."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any

from onetwo_py.agents.calls import ToolError
from onetwo_py.agents.tools import Tool, ToolRegistry, tool


@tool(loopback_name=None)
def respond_to_user(response: Annotated[str, "The whole answer, as the user will read it."]) -> str:
    """Gives the user the final answer."""
    return response


def _offering(objects: Mapping[str, Any]) -> Tool[[str], Any]:
    def return_object_to_user(name: Annotated[str, "The object's name."]) -> Any:
        if name not in objects:
            raise ToolError(f"There is no object {name!r}. The objects are: {_list(objects)}.")
        return objects[name]

    return Tool(
        return_object_to_user,
        description=f"Gives the user an object as the final answer. Objects: {_list(objects)}.",
        loopback_name=None,
        show=lambda value: f"The user was given the {type(value).__name__}.",
    )


def _list(objects: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} ({type(item).__name__})" for name, item in objects.items()) or "none"


return_object_to_user = _offering({})
"""Ends the turn with one of its `objects=`. The model sees their names and types, not values."""


def with_objects(tools: ToolRegistry, objects: Mapping[str, Any]) -> ToolRegistry:
    """`tools` with a `return_object_to_user` that gives `objects`, for one turn."""
    name = return_object_to_user.name
    if name not in tools:
        raise ValueError(f"objects= are for {name}. Add that to the tools.")
    return ToolRegistry(_offering(objects) if held.name == name else held for held in tools)
