"""`ot.evaluate` on mocked examples beside `dspy.Evaluate`, and how its time grows."""

import logging
import tempfile
from pathlib import Path

from benchmarks.harness import compare, duration, race, report
from onetwo_py import ot
from onetwo_py.backends import FakeBackend
from onetwo_py.builtins import llm
from onetwo_py.evaluation import Report, exact_match

SMALL, LARGE = 10_000, 100_000


def examples(count):
    return [{"question": f"question {n}", "answer": "ok" if n % 2 else "no"} for n in range(count)]


def ours(count, strategy=llm.instruct):
    rows = examples(count)

    def run():
        found = ot.run(ot.evaluate(strategy, rows, metrics={"exact": exact_match}))
        assert found.metrics["exact"].mean == 0.5
        return found

    return run


def theirs(count, *, with_model=True, tuned=True):
    """`tuned` is its quickest when nothing waits: one thread, and no history kept."""
    import dspy
    from dspy.utils import DummyLM

    logging.getLogger("dspy").setLevel(logging.ERROR)
    rows = [dspy.Example(**row).with_inputs("question") for row in examples(count)]
    answer = dspy.Prediction(answer="ok")
    program = dspy.Predict("question -> answer") if with_model else lambda question: answer
    evaluate = dspy.Evaluate(
        devset=rows, metric=lambda a, b: a.answer == b.answer, num_threads=1 if tuned else None
    )

    def run():
        with dspy.context(lm=DummyLM({"question": {"answer": "ok"}}), disable_history=tuned):
            assert evaluate(program).score == 50

    return run


def main():
    run = ours(SMALL)

    def on_a_function():
        with llm.chat.override(lambda messages: "ok"):
            run()

    FakeBackend(lambda request: "ok").register()
    contenders = run, on_a_function, theirs(SMALL, tuned=False), theirs(SMALL)
    small, function, default, tuned = race(*contenders, per=SMALL, rounds=1)
    for mock, seconds in (("`FakeBackend`", small), ("a function", function)):
        what = f"`evaluate`, 10,000 examples mocked by {mock}, traced"
        compare(what, seconds, "dspy", default, target=5)
        compare(what, seconds, "dspy tuned", tuned, target=5)
    bare = ours(SMALL, lambda question: "ok"), theirs(SMALL, with_model=False)
    alone, peer = race(*bare, per=SMALL, rounds=1)
    compare("`evaluate`, 10,000 examples, no model, traced", alone, "dspy tuned", peer)

    [large] = race(ours(LARGE), per=LARGE, rounds=1)
    found = f"{duration(large)}, {large / small:.2f} times that at 10,000"
    report("`evaluate`, 100,000 examples, each", found, "1.3 times", large <= 1.3 * small)

    done = ours(SMALL)()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "report.json"
        steps = {
            "`compare`": lambda: ot.compare(done, done),
            "`save`": lambda: done.save(path),
            "`load`": lambda: Report.load(path),
        }
        for name, seconds in zip(steps, race(*steps.values(), rounds=1), strict=True):
            report(f"{name}, 10,000 rows with traces", duration(seconds))


if __name__ == "__main__":
    main()
