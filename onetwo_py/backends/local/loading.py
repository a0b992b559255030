"""Loading a model's parts from a folder or the hub, quietly, and saying why when that fails."""

from __future__ import annotations

import hashlib
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onetwo_py.backends.local.worker import checkpoint
from onetwo_py.core.errors import NotConfiguredError, OneTwoError
from onetwo_py.core.extras import require

_TOKENIZER_FILES = "config.json", "tokenizer_config.json", "tokenizer.json", "chat_template.jinja"
_WEIGHT_SUFFIXES = ".safetensors", ".bin"

# Imports of transformers are not thread-safe, and loading changes its global settings.
_loading = threading.RLock()


@dataclass(frozen=True, slots=True)
class Source:
    """A name on the hub, or a folder and a mark that changes when its weights are saved again."""

    name: str
    version: str = ""

    @classmethod
    def find(cls, model: str) -> Source:
        folder = Path(model).expanduser()
        if not folder.is_dir():
            return cls(model)
        weights = sorted(file for file in folder.iterdir() if file.suffix in _WEIGHT_SUFFIXES)
        marks = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in weights]
        return cls(str(folder.resolve()), hashlib.sha256(repr(marks).encode()).hexdigest()[:12])

    def file(self, name: str) -> Path | None:
        """One of the model's files, if it has it. The hub is asked only the first time."""
        if self.version:
            return path if (path := Path(self.name, name)).is_file() else None
        hub = require("huggingface_hub", "local")
        if known := hub.try_to_load_from_cache(self.name, name):
            return Path(known) if isinstance(known, str) else None
        try:
            return Path(hub.hf_hub_download(self.name, name))
        except hub.errors.RemoteEntryNotFoundError:
            return None

    def json(self, name: str) -> Any:
        file = self.file(name)
        return json.loads(file.read_text(encoding="utf-8-sig")) if file else None

    def _load(self, kind: Any, needs: tuple[str, ...], **settings: Any) -> Any:
        """Uses no network once the files are here. `needs` are those that it would do without."""
        settings["trust_remote_code"] = False
        hub = require("huggingface_hub", "local")
        if self.version or all(hub.try_to_load_from_cache(self.name, name) for name in needs):
            try:
                return kind.from_pretrained(self.name, local_files_only=True, **settings)
            except OSError:
                if self.version:
                    raise
        return kind.from_pretrained(self.name, **settings)

    def tokenizer(self) -> Any:
        with self.loading() as transformers:
            if self.version and not self.file("config.json"):
                raise ValueError("The folder has no config.json.")
            tokenizer = self._load(transformers.AutoTokenizer, _TOKENIZER_FILES)
            if not hasattr(tokenizer, "backend_tokenizer") or not tokenizer.encode(
                "a", add_special_tokens=False
            ):
                raise ValueError("It has no tokenizer.json, and none could be made.")
            return tokenizer

    def weights(self, *, causal: bool, device: str | None, dtype: str | None) -> Any:
        """The model, ready to run, and to stop between layers when its work is cancelled."""
        with self.loading() as transformers:
            torch = require("torch", "local")
            where = device or torch.accelerator.current_accelerator(check_available=True) or "cpu"
            try:
                torch.zeros(1, device=where, dtype=getattr(torch, dtype or "float32")).sqrt()
            except Exception as error:
                raise NotConfiguredError(
                    f"torch cannot use device={where!r} with dtype={dtype!r} here. "
                    f"Leave them out, to have them chosen. Cause: {_first_line(error)}"
                ) from error
            model, report = self._load(
                transformers.AutoModelForCausalLM if causal else transformers.AutoModel,
                ("generation_config.json",) if causal else (),
                # Most CPUs read a prompt several times as slowly in half precision.
                dtype=dtype or ("float32" if str(where) == "cpu" else "auto"),
                output_loading_info=True,
            )
            if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
                raise ValueError(f"It has no weights for {missing[0]}, so it is of another kind.")
            model.to(where)
        for layers in model.modules():
            if isinstance(layers, torch.nn.ModuleList):
                for layer in layers:
                    layer.register_forward_pre_hook(checkpoint)
        return model

    @contextmanager
    def loading(self) -> Iterator[Any]:
        """Gives transformers, silenced but for downloads. A failure inside names this model."""
        with _loading:
            require("torch", "local")
            transformers = require("transformers", "local")
            logging = transformers.logging
            verbosity = logging.get_verbosity()
            logging.set_verbosity_error()
            hook = logging.set_tqdm_hook(lambda bar, args, kw: bar(*args, **kw | {"disable": True}))
            try:
                yield transformers
            except OneTwoError:
                raise
            except Exception as error:
                raise NotConfiguredError(
                    f"Could not load {self.name!r}. Give a model's name on the Hugging Face hub, "
                    f"or a folder that `save_pretrained` wrote. Cause: {_first_line(error)}"
                ) from error
            finally:
                logging.set_verbosity(verbosity)
                logging.set_tqdm_hook(hook)


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def context_length(model: Any) -> int | None:
    """How many tokens `model` can attend to, if it has a limit."""
    config = model.config.get_text_config()
    sizes = (getattr(config, name, None) for name in ("max_position_embeddings", "max_seq_len"))
    return next((size for size in sizes if size and size > 0), None)
