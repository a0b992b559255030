"""Testing code that calls models: a scripted model, recorded replies, and a clean slate.

With pytest these are the `fake_llm` fixture and the `llm_replay` marker, and every test is
isolated. Elsewhere, as in `unittest`, they are the context managers here.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from onetwo_py.testing.isolation import isolated

if TYPE_CHECKING:
    from onetwo_py.testing.guards import RealRequestError, fake_llm, llm_replay
else:

    def __getattr__(name: str) -> Any:  # Every pytest run imports this package, so it stays light.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.guards"), name)


__all__ = ["RealRequestError", "fake_llm", "isolated", "llm_replay"]
