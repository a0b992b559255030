"""The library in a real Jupyter kernel, and every notebook under colab/ from top to bottom."""

import asyncio
import os
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted(Path(__file__).parent.parent.glob("colab/*.ipynb"))
PATIENCE = 600

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def execute(notebook, folder, **settings):
    """Runs the cells in a new kernel, whose settings and history stay in `folder`."""
    client = NotebookClient(
        notebook, timeout=PATIENCE, startup_timeout=PATIENCE, kernel_name="python3", **settings
    )
    env = os.environ | {"IPYTHONDIR": str(folder / "ipython")}
    asyncio.run(client.async_execute(cwd=str(folder), env=env))


def shown(cell, kind="text/plain"):
    """All that a cell printed, gave or raised."""
    return "".join(
        output.get("text") or output.get("ename") or output.data.get(kind, "")
        for output in cell.outputs
    ).strip()


@pytest.mark.model
@each_notebook
def test_notebook_runs_with_no_key(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    execute(notebook, tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert outputs
    assert [o.text for o in outputs if o.get("name") == "stderr" and "onetwo_py" in o.text] == []


@each_notebook
def test_notebook_is_stored_without_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert [cell.source for cell in notebook.cells if cell.get("outputs")] == []


SAMPLES = "await ot.parallel(*ot.repeat(llm.instruct('Pick.'), 3)), ot.run(llm.instruct('Pick.'))"
CELLS = {
    "imports": """
import asyncio, itertools, os, signal
from onetwo_py import ot
from onetwo_py.backends import FakeBackend
from onetwo_py.builtins import llm
""",
    "register": "FakeBackend(lambda request: 'first').register()",
    "await": "await llm.instruct('Hi')",
    "run": "ot.run(llm.instruct('Hi'))",
    "stream": "list(ot.stream(llm.instruct('Hi')))",
    "register while awaiting": """
await asyncio.sleep(0)
FakeBackend(lambda request: 'second').register()
""",
    "use after awaiting": "ot.run(llm.instruct('Hi')), await llm.instruct('Hi')",
    "register a slow one": """
async def slow(request):
    if 'quick' in request.prompt:
        return 'quick'
    if request.prompt.endswith('0'):
        await asyncio.sleep(0.2)
        os.kill(os.getpid(), signal.SIGINT)  # What the stop button sends.
    try:
        await asyncio.sleep(3600)
    finally:
        stopped.append(request)

stopped = []
backend = FakeBackend(slow, max_concurrency=2)
backend.register()
""",
    "interrupt run": "ot.run(ot.map(llm.instruct, [f'Slow {n}' for n in range(10)]))",
    "after run": "await asyncio.sleep(0.5); len(stopped), ot.run(llm.instruct('quick'))",
    "interrupt await": "await ot.map(llm.instruct, [f'Slow {n}' for n in range(10)])",
    "after await": "len(stopped), await llm.instruct('quick'), len(backend.requests)",
    "register a cached one": """
numbers = itertools.count()
backend = FakeBackend(lambda request: str(next(numbers)), cache='cells.db')
backend.register()
""",
    "sample": SAMPLES,
    "sample again": SAMPLES,
    "paid": "len(backend.requests)",
    "trace": "ot.run(llm.instruct('<b>'), enable_tracing=True)[1]",
    "preview": "ot.preview(llm.instruct('<b> '))",
}


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    made = {name: nbformat.v4.new_code_cell(source.strip()) for name, source in CELLS.items()}
    notebook = nbformat.v4.new_notebook(cells=list(made.values()))
    execute(notebook, tmp_path_factory.mktemp("kernel"), allow_errors=True)
    return dict(zip(made, notebook.cells, strict=True))


def test_a_backend_registered_in_one_cell_serves_the_next(cells):
    assert shown(cells["run"]) == "'first'"
    assert shown(cells["stream"]) == "['first']"
    assert shown(cells["use after awaiting"]) == "('second', 'second')"


def test_top_level_await(cells):
    assert shown(cells["await"]) == "'first'"


def test_an_interrupted_cell_stops_its_requests_and_the_next_cell_works(cells):
    assert shown(cells["interrupt run"]) == "KeyboardInterrupt"
    assert shown(cells["after run"]) == "(2, 'quick')"
    assert shown(cells["interrupt await"]) in ("KeyboardInterrupt", "CancelledError")
    assert shown(cells["after await"]) == "(4, 'quick', 6)"


def test_running_a_cell_again_replays_the_cache(cells):
    assert shown(cells["sample"]) == shown(cells["sample again"]) == "(['0', '1', '2'], '3')"
    assert shown(cells["paid"]) == "4"


def test_traces_and_requests_show_themselves(cells):
    assert "<iframe" in shown(cells["trace"], "text/html")
    assert "└─ instruct" in shown(cells["trace"])
    assert '&lt;b&gt;<span class="ot-space"' in shown(cells["preview"], "text/html")
