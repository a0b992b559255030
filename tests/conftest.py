"""Every test starts with no key and no chosen model. The package's own plug-in isolates it."""

import os
import signal

os.environ.setdefault("OMP_NUM_THREADS", "1")
for name in list(os.environ):
    if name.startswith(("OPENAI_", "GOOGLE_", "GEMINI_", "ONETWO_MODEL", "ONETWO_LLM_RECORD")):
        del os.environ[name]

# A shell's background job starts with Ctrl-C ignored, and so would the programs that tests start.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

pytest_plugins = ["pytester"]
