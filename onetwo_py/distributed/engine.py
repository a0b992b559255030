"""The engine as users hold it: a pool of Ray actors that lasts from one job to the next."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, NoReturn, Self
from weakref import WeakSet

from onetwo_py.core.dispatch import previewing
from onetwo_py.core.errors import NotConfiguredError
from onetwo_py.distributed.cluster import connect
from onetwo_py.distributed.job import Job
from onetwo_py.distributed.serving import Paths
from onetwo_py.distributed.worker import Worker

_engines: WeakSet[RayEngine] = WeakSet()


class RayEngine:
    """Runs items on `workers` processes of a Ray cluster, up to `per_worker` at a time on each.

    It uses the cluster that `ray.init` joined, else the one at `address`, else starts one on this
    machine. By default there are as many workers as fit. `options` are Ray's for each actor, such
    as `num_gpus=1`. A job gives up after `timeout` seconds without any worker.

    >>> with RayEngine(4, num_gpus=1) as engine:
    ...     answers = ot.run(ot.map(solve, problems, engine=engine))
    """

    def __init__(
        self,
        workers: int | None = None,
        *,
        per_worker: int = 32,
        address: str | None = None,
        timeout: float = 600,
        **options: Any,
    ) -> None:
        if per_worker < 1 or timeout <= 0 or (workers is not None and workers < 1):
            raise ValueError(
                f"Cannot work with workers={workers}, per_worker={per_worker}, timeout={timeout}."
            )
        self._per_worker, self._address, self._timeout = per_worker, address, timeout
        self._options = {"num_cpus": 1, "max_restarts": -1, **options}
        self._ray = connect(address)
        self._actor_class = self._ray.remote(**self._options)(Worker)
        self.workers = workers or self._fitting(self._ray.cluster_resources())
        if not self.workers:
            raise NotConfiguredError(
                f"No worker fits the cluster's {self._ray.cluster_resources()}. Ask for less, or "
                "give a number of workers if the cluster will grow."
            )
        self._actors: list[Any] = []
        self._paths = Paths()
        self._jobs = 0
        _engines.add(self)

    @property
    def concurrency(self) -> int:
        return self.workers * self._per_worker

    @asynccontextmanager
    async def start(self, fn: Callable[[Any], Any]) -> AsyncIterator[Callable[[Any], Any]]:
        if previewing.get():  # Nothing will be sent, so there is nothing to share out.
            yield fn
            return
        job = Job(fn, self._pool(), self._paths, per_worker=self._per_worker, timeout=self._timeout)
        self._jobs += 1
        try:
            await job.open()
            yield job.run
        finally:
            self._jobs -= 1
            await job.close()

    def _pool(self) -> list[Any]:
        if not (self._actors and self._ray.is_initialized()):
            connect(self._address)
            if self._fitting(self._ray.available_resources()) < self.workers:
                for engine in list(_engines):  # One left over in a notebook must not starve this.
                    if not engine._jobs:
                        engine.close()
            self._actors = [self._actor_class.remote() for _ in range(self.workers)]
        return self._actors

    def _fitting(self, resources: dict[str, float]) -> int:
        options = self._options
        needs = {"CPU": options["num_cpus"], "GPU": options.get("num_gpus")}
        needs |= {"memory": options.get("memory"), **options.get("resources", {})}
        counts = [resources.get(name, 0) / need for name, need in needs.items() if need]
        return int(min(counts, default=resources.get("CPU", 1)))

    def close(self) -> None:
        """Ends the workers, and so frees their resources. A later job starts new ones."""
        actors, self._actors = self._actors, []
        for actor in actors if self._ray.is_initialized() else ():
            self._ray.kill(actor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"RayEngine({self.workers}, per_worker={self._per_worker})"

    def __reduce__(self) -> NoReturn:
        raise TypeError("an engine stays on the driver: leave engine= out of a map inside an item")
