"""Every test starts with no key and no chosen model. The package's own plug-in isolates it."""

import os

os.environ.setdefault("OMP_NUM_THREADS", "1")
for name in list(os.environ):
    if name.startswith(("OPENAI_", "GOOGLE_", "GEMINI_", "ONETWO_MODEL", "ONETWO_LLM_RECORD")):
        del os.environ[name]

pytest_plugins = ["pytester"]
