"""`select` and `rank` use scores where there are any, and ask where there are none."""

import math

import pytest

from onetwo_py import ot
from onetwo_py.backends import FakeBackend
from onetwo_py.builtins import llm
from onetwo_py.core.errors import NotConfiguredError, ParseError, UnsupportedError
from onetwo_py.ot import Message


def scoring(**scores):
    llm.score_text.configure(lambda prompt, targets: [scores[target] for target in targets])


def fake(*replies):
    (backend := FakeBackend(replies)).register()
    return backend.requests


def test_scores_decide_and_ties_go_to_the_earlier():
    scoring(a=-3, b=-1, c=-1, d=-math.inf)
    assert ot.run(llm.select("?", ["a", "c", "b"])) == "c"
    assert ot.run(llm.rank("?", ["d", "a", "b", "c", "a"])) == ["b", "c", "a", "a", "d"]


def test_probabilities_sum_to_one_however_small_the_scores():
    scoring(a=-2000, b=-2000 + math.log(3))
    assert ot.run(llm.probabilities("?", ["a", "b"])) == pytest.approx({"a": 0.25, "b": 0.75})


def test_probabilities_are_never_made_up():
    fake("a")
    with pytest.raises(NotConfiguredError, match="score_text"):
        ot.run(llm.probabilities("?", ["a", "b"]))


@pytest.mark.parametrize("scores", [[-1], [math.nan, -1], [-math.inf] * 2])
def test_unusable_scores_are_refused(scores):
    llm.score_text.configure(lambda prompt, targets: scores)
    with pytest.raises(ValueError, match="for each of 2 targets"):
        ot.run(llm.select("?", ["a", "b"]))


def test_with_no_scores_the_choice_is_constrained_and_the_option_is_given_as_passed():
    requests = fake("Rome", '{"value": "Paris"}')
    assert ot.run(llm.select("Capital?", [" Berlin", " Paris"])) == " Paris"
    assert requests[0].schema["properties"]["value"]["enum"] == ["Berlin", "Paris"]
    assert '"Berlin"\n"Paris"' in requests[0].prompt


@pytest.mark.parametrize("options", [["a", "x" * 100], ["a", "b\nc"], ["a", " a"], ["a", ""]])
def test_unwieldy_options_go_by_number(options):
    fake("2")
    assert ot.run(llm.select("?", options)) == options[1]


def test_a_ranking_names_each_option_once():
    requests = fake('["b", "b", "a"]', '["b", "c", "a"]')
    assert ot.run(llm.rank("?", ["a", "b", "c"])) == ["b", "c", "a"]
    assert 'Missing: ["c"]' in requests[1].prompt


def test_no_option_is_picked_for_a_model_that_will_not_choose():
    fake(*["a or b"] * 3)
    with pytest.raises(ParseError):
        ot.run(llm.select("?", ["a", "b"]))


def test_a_backend_that_turns_out_not_to_score_is_asked():
    def refuse(prompt, targets):
        raise UnsupportedError("No echo.")

    fake("b")
    llm.score_text.configure(refuse)
    assert ot.run(llm.select("?", ["a", "b"])) == "b"


def test_a_conversation_is_scored_as_the_assistants_next_turn():
    scoring(a=0, b=-1)
    (request,) = ot.preview(llm.select([Message("system", "S"), Message("user", "?")], ["a", "b"]))
    assert request.prompt == "System: S\nUser: ?\nAssistant: "


def test_a_conversation_keeps_its_roles_when_the_model_is_asked():
    requests = fake("b")
    assert ot.run(llm.select([Message("system", "S"), Message("user", "?")], ["a", "b"])) == "b"
    assert [message.role for message in requests[0].messages] == ["system", "user"]


def test_a_lone_option_costs_nothing():
    assert ot.run(llm.select("?", ["a", "a"])) == "a"


@pytest.mark.parametrize(
    ("options", "error"),
    [([], ValueError), ("ab", TypeError), ({"a"}, TypeError), ([1], TypeError)],
)
def test_bad_options_are_refused(options, error):
    with pytest.raises(error, match="option"):
        ot.run(llm.rank("?", options))
