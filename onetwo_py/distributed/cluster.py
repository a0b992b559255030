"""Joining a Ray cluster, or starting one that only this machine can reach."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from onetwo_py.core.extras import require

_OBJECT_STORE_BYTES = 256 * 2**20  # It carries only messages on their way, and can spill.


def connect(address: str | None) -> Any:
    """The `ray` module, connected. A connection that the caller has made is used as it is."""
    ray = require("ray", "ray")
    if ray.is_initialized():
        return ray
    if address := address or os.environ.get("RAY_ADDRESS"):
        ray.init(address)
        return ray
    with private_cluster():
        ray.init("local", include_dashboard=False, object_store_memory=_OBJECT_STORE_BYTES)
    return ray


@contextmanager
def private_cluster() -> Iterator[None]:
    """Ray nodes that start in this block listen on loopback alone, and contact no other host.

    Left to itself Ray listens on every interface, and starts a process that asks for cloud
    metadata even when its usage statistics and its dashboard are off. No option prevents that.
    """
    from unittest import mock

    require("ray", "ray")
    settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    try:
        with (
            mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
            mock.patch("ray._private.node.Node.start_api_server"),
        ):
            yield
    finally:
        for name, value in before.items():
            del os.environ[name]
            os.environ.update({} if value is None else {name: value})
