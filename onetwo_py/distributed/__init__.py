"""Running the items of `map`, `imap` and `evaluate` on a Ray cluster.

The caller's process, the driver, keeps the request path: the cache, the limits, the budget and
the retries. Workers run the items, and each attempt that the path allows.
"""

from onetwo_py.distributed.engine import RayEngine
from onetwo_py.distributed.job import WorkerDiedError

__all__ = ["RayEngine", "WorkerDiedError"]
