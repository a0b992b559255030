"""The presets, and rewiring an AgentBot. Its plain loop is tested beside `converse`."""

from dataclasses import dataclass

import pytest

from onetwo_py import ot
from onetwo_py.agents import (
    ANSWER,
    END,
    AgentBot,
    DecideNode,
    GraphError,
    SimpleBot,
    StructuredBot,
    ToolBot,
    respond_to_user,
    return_object_to_user,
    tool,
)
from onetwo_py.backends import FakeBackend
from onetwo_py.core.content import Message, ToolCall
from onetwo_py.core.errors import ParseError, StepLimitError
from tests.agents.helpers import OSLO, assert_sendable, results, script, weather


def test_a_simple_bot_keeps_nothing_between_calls():
    backend, bot = script("Un", "Deux"), SimpleBot("In French.")
    assert [ot.run(bot("One")), ot.run(bot("Two"))] == ["Un", "Deux"]
    assert backend.requests[1].messages == [Message("system", "In French."), Message("user", "Two")]
    with pytest.raises(ValueError, match="nothing to ask"):
        ot.run(bot([]))


def test_a_backend_can_be_named():
    assert "Be brief." in ot.run(SimpleBot("Be brief.", backend="echo")("Hi"))


@dataclass
class Person:
    age: int


def test_a_structured_bot_repairs_and_then_gives_up():
    script('{"age": "old"}', '{"age": 36}', "No", "No")
    bot = StructuredBot("Extract.", Person, max_attempts=2)
    assert ot.run(bot("Ada is 36.")) == Person(36)
    with pytest.raises(ParseError) as raised:
        ot.run(bot("Nobody."))
    assert len(raised.value.attempts) == 2


def test_more_attempts_than_the_usual_limit_are_all_made():
    script(*["No"] * 11, '{"age": 36}')
    assert ot.run(StructuredBot("Extract.", Person, max_attempts=12)("Ada")) == Person(36)


def test_a_tool_bot_gives_a_valid_call_and_does_not_run_it():
    paid = []

    def pay(amount: int, /):
        paid.append(amount)

    backend = script("Sure!", ToolCall("pay", {"amount": "x"}), ToolCall("pay", {"amount": "5"}))
    call = ot.run(ToolBot([weather, pay])("Pay five"))
    assert (call.name, call.arguments, paid) == ("pay", {"amount": 5}, [])
    assert {request.options["tool_choice"] for request in backend.requests} == {"required"}
    call()
    assert paid == [5]


def test_a_tool_bot_that_gets_no_call_says_so():
    script("No", "No", "No")
    with pytest.raises(StepLimitError):
        ot.run(ToolBot([weather])("Hi"))


def test_a_terminal_tools_raw_value_is_the_result():
    script(OSLO)
    assert ot.run(AgentBot([tool(weather, loopback_name=None)])("Go")) == weather("Oslo")


def test_an_object_goes_to_the_user_and_never_to_the_model():
    table = ["a secret row"]
    backend = script(*(ToolCall("return_object_to_user", {"name": n}) for n in ("os", "table")))
    turn = ot.run(AgentBot([return_object_to_user]).turn("Give it", objects={"table": table}))
    assert turn.value is table
    assert "table (list)" in backend.requests[0].tools[0].description
    assert "no object 'os'" in results(turn.history)[0].content
    assert "secret" not in repr(turn.history)
    assert "table" not in return_object_to_user.spec.description


def test_a_loopback_name_routes_to_a_node_before_the_model_decides_again():
    def remind(state):
        state.history.append(Message("user", "In Celsius."))

    backend = script([OSLO, ToolCall("clock")], "Cold")
    tools = [tool(weather, loopback_name="remind"), tool(lambda: "noon", name="clock")]
    bot = AgentBot(tools, nodes={"remind": remind}, edges={"remind": "decide"})
    assert ot.run(bot("Go")) == "Cold"
    assert [m.text for m in backend.requests[1].messages[-2:]] == ["noon", "In Celsius."]
    with pytest.raises(GraphError, match="'remind', which is neither"):
        AgentBot(tools)


def test_a_route_to_another_tool_has_the_model_call_it():
    backend = script(OSLO, ToolCall("respond_to_user", {"response": "Cold"}))
    bot = AgentBot([tool(weather, loopback_name="respond_to_user"), respond_to_user])
    assert ot.run(bot("Go")) == "Cold"
    assert backend.requests[1].options["tool_choice"] == "respond_to_user"


@pytest.mark.parametrize("allowed", [True, False])
def test_a_guard_on_an_edge_holds_beside_other_calls(allowed):
    wiped = []
    script([OSLO, ToolCall("wipe")], "Done")
    bot = AgentBot(
        [weather, tool(lambda: wiped.append(1), name="wipe")],
        nodes={"guard": lambda state: allowed},
        edges={"decide": {"wipe": "guard"}, "guard": {True: "wipe", False: "decide"}},
    )
    turn = ot.run(bot.turn("Go"))
    assert (turn.text, bool(wiped)) == ("Done", allowed)
    assert [result.is_error for result in results(turn.history)] == [False, not allowed]
    assert_sendable(turn.history)


def test_a_node_can_send_an_answer_back():
    def critic(state):
        if len(state.text) < 6:
            return "good"
        state.history.append(Message("user", "Shorter."))
        return "again"

    script("Rather cold today", "Cold")
    edges = {"decide": {ANSWER: "critic"}, "critic": {"again": "decide", "good": END}}
    assert ot.run(AgentBot([weather], nodes={"critic": critic}, edges=edges)("Go")) == "Cold"


def test_the_decide_node_can_be_replaced():
    class Frugal(DecideNode):
        async def __call__(self, state):
            if not state.tool_results:
                return await super().__call__(state)
            state.finish(state.tool_results[0]["celsius"])
            return ANSWER

    script(OSLO)
    assert ot.run(AgentBot([weather], Frugal())("Go")) == 3


def test_an_edge_to_the_end_gives_the_tools_value():
    script(OSLO, OSLO)
    assert ot.run(AgentBot([weather], edges={"weather": END})("Go")) == weather("Oslo")
    with pytest.raises(GraphError, match="no result"):
        ot.run(AgentBot([], lambda state: ANSWER)("Go"))


def test_a_cycle_without_requests_ends_with_a_history_that_can_be_sent():
    script(OSLO)
    edges = {"decide": {"weather": "spin"}, "spin": {None: "spin", "on": "weather"}}
    bot = AgentBot([weather], nodes={"spin": lambda state: None}, edges=edges, max_steps=9)
    with pytest.raises(StepLimitError) as raised:
        ot.run(bot("Go"))
    assert len(results(raised.value.history)) == 1


def test_limits_count_per_call_and_agents_share_a_tool():
    FakeBackend(lambda request: "Cold" if results(request.messages) else OSLO).register()
    shared = tool(weather)
    one, other = (AgentBot([shared], max_llm_requests=2) for _ in range(2))
    assert ot.run(ot.parallel(one("a"), one("b"), other("c"), one("d"))) == ["Cold"] * 4


def test_an_agent_draws_itself_and_refuses_tools_that_its_graph_lacks():
    bot = AgentBot([weather, respond_to_user])
    assert "weather" in bot.to_mermaid() and ">respond_to_user<" in bot._repr_svg_()
    with pytest.raises(GraphError, match="has no node"):
        ot.run(bot("Go", tools=[return_object_to_user]))
