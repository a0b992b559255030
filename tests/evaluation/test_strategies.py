"""Chain of thought, self-consistency and best of n."""

import pytest

from onetwo_py import ot
from onetwo_py.backends import FakeBackend
from onetwo_py.builtins import llm
from onetwo_py.evaluation import best_of_n, chain_of_thought, number_in, self_consistency


@pytest.mark.parametrize(
    "ending",
    ["Answer: 51", "**Answer:** 51", "Final answer:\n51", "**Answer: 51**", "answer: 51\n\nEnjoy!"],
)
def test_chain_of_thought_parts_the_answer_from_the_reasoning(ending):
    FakeBackend([f"Three times 17.\n{ending}"]).register()
    answer = ot.run(chain_of_thought("17 * 3?"))
    assert (answer, answer.reasoning) == ("51", "Three times 17.")


def test_chain_of_thought_asks_for_an_answer_that_was_left_out():
    (backend := FakeBackend(["It comes to 51.", "51"])).register()
    answer = ot.run(chain_of_thought("17 * 3?", max_tokens=50))
    assert (answer, answer.reasoning) == ("51", "It comes to 51.")
    assert [m.role for m in backend.requests[1].messages] == ["user", "assistant", "user"]
    assert [request.options for request in backend.requests] == [{"max_tokens": 50}] * 2


def test_worked_examples_are_earlier_turns():
    FakeBackend().register()
    [request] = ot.preview(chain_of_thought("2 + 2?", [("1 + 1?", "One and one.", "2")]))
    shown, worked, asked = request.messages
    assert worked.text == "One and one.\nAnswer: 2"
    assert shown.text.removeprefix("1 + 1?") == asked.text.removeprefix("2 + 2?") != ""


def test_self_consistency_counts_answers_that_mean_the_same(tmp_path):
    FakeBackend(["Lyon", "Paris", "paris.", "Nice"], cache=tmp_path / "run.db").register()
    votes = ot.run(self_consistency(llm.instruct("The capital?"), 4))
    assert votes.shares == (("Paris", 0.5), ("Lyon", 0.25), ("Nice", 0.25))
    assert votes.best == "Paris"


def test_an_answer_with_no_key_cannot_win_the_vote():
    FakeBackend(["unsure", "no idea", "It is 7.", "who knows"]).register()
    votes = ot.run(self_consistency(llm.instruct("How many?"), 4, key=number_in))
    assert votes.shares == (("It is 7.", 0.25),)


def test_best_of_n_takes_a_sync_or_an_async_score():
    async def length(text):
        return len(text)

    for score in (len, length):
        FakeBackend(["a", "bbb", "ccc"]).register()
        assert ot.run(best_of_n(llm.instruct("Write."), 3, score)) == "bbb"
    with pytest.raises(ValueError, match="from 1 up"):
        ot.run(best_of_n(llm.instruct("Write."), 0, len))
