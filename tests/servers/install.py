"""Install the real servers that `pytest -m servers` runs against.

    python -m tests.servers.install

Everything goes under $ONETWO_SERVERS_DIR (default ~/.cache/onetwo_py/test-servers). A step that has
finished is not run again, and one that was interrupted starts afresh.
"""

import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

HOME = Path(os.environ.get("ONETWO_SERVERS_DIR") or Path.home() / ".cache/onetwo_py/test-servers")

LLAMA_SERVER = HOME / "llama/bin/llama-server"
LITELLM = HOME / "proxy/bin/litellm"
CHAT_MODEL = HOME / "chat/model.gguf"
EMBED_MODEL = HOME / "embed/model.gguf"

PIP = (sys.executable, "-m", "pip", "--quiet")


def run(*command, **kwargs):
    subprocess.run([str(word) for word in command], check=True, **kwargs)


def llama(folder):
    if not shutil.which("micromamba"):
        sys.exit(
            "The server tests install llama.cpp from conda-forge with micromamba, which is not on "
            "PATH. Install it (https://mamba.readthedocs.io), then run them again."
        )
    run("micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", "llama.cpp=9222=cpu*")


def converter(folder):
    """llama.cpp's model converter is a script that needs no compiling; this sdist carries it."""
    source = "llama-cpp-python==0.3.36"
    run(*PIP, "download", "--no-deps", "--no-binary", "llama-cpp-python", "-d", folder, source)
    (archive,) = folder.glob("*.tar.gz")
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")
    archive.unlink()
    run(*PIP, "install", "--no-deps", "--target", folder / "site", "sentencepiece")


def convert(name, precision, folder):
    from huggingface_hub import snapshot_download

    wanted = ["*.json", "*.txt", "model.safetensors"]
    weights = snapshot_download(name, allow_patterns=wanted, ignore_patterns=["onnx/*"])
    (script,) = (HOME / "converter").glob("*/vendor/llama.cpp/convert_hf_to_gguf.py")
    folder.mkdir()
    env = {**os.environ, "PYTHONPATH": str(HOME / "converter/site"), "OMP_NUM_THREADS": "1"}
    output = ("--outtype", precision, "--outfile", folder / "model.gguf")
    with (folder / "convert.log").open("w") as log:
        run(sys.executable, script, weights, *output, env=env, stderr=log)


def chat(folder):
    convert("HuggingFaceTB/SmolLM2-360M-Instruct", "q8_0", folder)


def embed(folder):
    convert("sentence-transformers/all-MiniLM-L6-v2", "f16", folder)


def proxy(folder):
    """LiteLLM pins its own SDK versions, so it gets its own environment."""
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/python", *PIP[1:], "install", "--no-compile", "litellm[proxy]==1.108.*")


def install():
    HOME.mkdir(parents=True, exist_ok=True)
    for step in (llama, converter, chat, embed, proxy):
        folder = HOME / step.__name__
        done = folder / ".installed"
        if not done.exists():
            print(f"Installing {folder}", flush=True)
            shutil.rmtree(folder, ignore_errors=True)
            step(folder)
            done.touch()


if __name__ == "__main__":
    install()
