"""A real model, the prompt that it saw, and the echo in its place.

Run it as `python examples/first_run.py`, or add a backend's name, such as `openai:gpt-6.2-sol`.
"""

import sys

from onetwo_py import ot
from onetwo_py.backends import LocalBackend
from onetwo_py.builtins import echo_generate_text, llm

backend = ot.backend(sys.argv[1]) if sys.argv[1:] else LocalBackend()
backend.register()
answer, trace = ot.run(llm.instruct("Name three cities in France."), enable_tracing=True)
print(trace.requests[0].prompt)
print(answer)

llm.generate_text.configure(echo_generate_text)
assert ot.run(llm.generate_text("Once upon a")) == "Once upon a"

backend.register()
print(ot.run(llm.generate_text("Once upon a", max_tokens=30)))
