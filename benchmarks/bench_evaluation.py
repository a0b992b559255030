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


def theirs(count, *, with_model):
    import dspy
    from dspy.utils import DummyLM

    logging.getLogger("dspy").setLevel(logging.ERROR)
    dspy.configure(lm=DummyLM({"question": {"answer": "ok"}}), disable_history=True)
    rows = [dspy.Example(**row).with_inputs("question") for row in examples(count)]
    answer = dspy.Prediction(answer="ok")
    program = dspy.Predict("question -> answer") if with_model else lambda question: answer
    # One thread is its quickest setting when nothing waits.
    evaluate = dspy.Evaluate(devset=rows, metric=lambda a, b: a.answer == b.answer, num_threads=1)

    def run():
        assert evaluate(program).score == 50

    return run


def main():
    FakeBackend(lambda request: "ok").register()
    small, peer = race(ours(SMALL), theirs(SMALL, with_model=True), per=SMALL, rounds=1)
    compare("`evaluate`, 10,000 examples, a mocked model, traced", small, "dspy", peer, target=5)
    bare = ours(SMALL, lambda question: "ok"), theirs(SMALL, with_model=False)
    alone, peer = race(*bare, per=SMALL, rounds=2)
    compare("`evaluate`, 10,000 examples, no model, traced", alone, "dspy", peer)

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
