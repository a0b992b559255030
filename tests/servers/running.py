"""Start the installed servers on loopback ports; each context manager gives its base URL."""

import contextlib
import json
import os
import socket
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

from . import install

KEY = "sk-test-servers-0123456789"
MODEL = "smollm2"

# Without these, LiteLLM fetches tables from the internet as it starts.
_OFFLINE = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)


@contextlib.contextmanager
def _serving(command, health, env=None):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    with tempfile.TemporaryFile("w+") as log:
        server = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | (env or {}))
        try:
            deadline = time.monotonic() + 300
            while not _answers(url + health):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read()[-3000:]}")
                time.sleep(0.2)
            yield url
        finally:
            server.kill()
            server.wait()


def _answers(url):
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5).close()
    except urllib.error.HTTPError as error:
        error.close()
        return False
    except OSError:
        return False
    return True


@contextlib.contextmanager
def _llama(model, *flags):
    common = ("--offline", "--no-ui", "--api-key", KEY, "-t", 1, "-m", model)
    with _serving([install.LLAMA_SERVER, *common, *flags], "/health") as url:
        yield f"{url}/v1"


def llama_chat():
    template = ("--jinja", "--chat-template-file", Path(__file__).with_name("tools.jinja"))
    return _llama(install.CHAT_MODEL, "-c", 4096, "-np", 2, *template)


def llama_embeddings():
    return _llama(install.EMBED_MODEL, "--embeddings")


@contextlib.contextmanager
def gemini_proxy(chat_url):
    """LiteLLM, speaking Gemini's protocol in front of the server at `chat_url`."""
    target = {"model": f"hosted_vllm/{MODEL}", "api_base": chat_url, "api_key": KEY}
    config = {
        "model_list": [{"model_name": MODEL, "litellm_params": target}],
        "litellm_settings": {"telemetry": False},
        "general_settings": {"master_key": KEY},
    }
    env = {f"LITELLM_LOCAL_{name}": "True" for name in _OFFLINE}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "config.yaml")
        path.write_text(json.dumps(config))
        with _serving([install.LITELLM, "--config", path], "/health/liveliness", env) as url:
            yield url
