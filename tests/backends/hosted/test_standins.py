"""The stand-ins really refuse what the services do, or passing against them would prove little."""

import pytest

from onetwo_py import ot
from onetwo_py.builtins import llm
from onetwo_py.core.errors import BackendError
from tests.standins import GeminiStandIn, OpenAIStandIn

OPEN = {"type": "json_schema", "name": "a", "strict": True, "schema": {"type": "object"}}
CALL = {"role": "model", "parts": [{"functionCall": {"name": "f"}}]}
RESULT = {"role": "user", "parts": [{"functionResponse": {"name": "f", "response": {}}}]}
ASK = {"role": "user", "parts": [{"text": "Hi"}]}
JSON = {"responseMimeType": "application/json"}


@pytest.mark.parametrize(
    ("api", "extra", "said"),
    [
        ("responses", {"stop": ["x"]}, "Unknown parameter"),
        ("responses", {"max_output_tokens": 5}, "at least 16"),
        ("responses", {"temperature": 0}, "not supported with this model"),
        ("responses", {"text": {"format": OPEN}}, "additionalProperties"),
        ("chat", {"max_tokens": 20}, "not supported with this model"),
        ("chat", {"messages": [{"role": "tool", "tool_call_id": "a"}]}, "must answer a call"),
        ("gemini", {"contents": [ASK, CALL, RESULT]}, "thought_signature"),
        ("gemini", {"contents": [ASK, CALL, ASK]}, "must match"),
        ("gemini", {"contents": [ASK, ASK | {"role": "model"}]}, "model turn"),
        ("gemini", {"generationConfig": {"stopSequences": list("abcdef")}}, "At most 5"),
        ("gemini", {"generationConfig": JSON | {"responseJsonSchema": {"const": 1}}}, "const"),
    ],
)
def test_a_request_that_the_service_refuses_is_refused(api, extra, said):
    with GeminiStandIn() if api == "gemini" else OpenAIStandIn() as server:
        backend = server.backend() if api == "gemini" else server.backend("gpt-6.2-sol", api=api)
        with pytest.raises(BackendError, match=f"400.*{said}"):
            ot.run(ot.with_backend(llm.chat("Hi", extra=extra), backend))
