"""The trace page and the notebook views, in the Chromium that is on PATH."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from onetwo_py import ot
from onetwo_py.core.views import html

SAMPLE = Path(__file__).parent.parent.parent / "samples" / "trace-v1.json"
MARKUP = "</script><script>window.ran = 1</script><!--<img src=x onerror='window.ran = 1'>\"'&amp;"
QUIET = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update"

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    found = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "chrome"])), None)
    if not found:
        pytest.skip("Chromium is not on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=QUIET.split())


@pytest.fixture
def show(browser, tmp_path):
    """Opens a trace or some HTML, and fails the test on any error or fetch in the page."""
    faults, file = [], tmp_path / "page.html"
    page = browser.new_page(viewport={"width": 1200, "height": 800})
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url == file.as_uri() or faults.append(request.url))

    def open_page(shown):
        if isinstance(shown, str):
            file.write_text(f'<meta charset="utf-8">{shown}', encoding="utf-8")
        else:
            shown.save(file)
        page.goto(file.as_uri())
        return page

    yield open_page
    page.close()
    assert faults == []


def asked(prompt, reply="Yes", **fields):
    request = ot.Request("generate_text", "fake", prompt)
    return ot.Trace(
        "ask", {"prompt": prompt}, reply, request=request, reply=ot.Reply(reply), **fields
    )


def marked_up():
    call = ot.ToolCall(MARKUP, {MARKUP: MARKUP})
    image = ot.Chunk(b"", f"image/{MARKUP}")
    messages = [ot.Message("user", [MARKUP, image], MARKUP), ot.Message("assistant", call)]
    options = {"tools": [ot.ToolSpec(MARKUP, MARKUP, {})], "stop": [MARKUP]}
    request = ot.Request("chat", MARKUP, messages, options, body={MARKUP: MARKUP})
    fields = {"request": request, "reply": ot.Reply(MARKUP), "retries": (MARKUP,)}
    return ot.Trace(MARKUP, {MARKUP: MARKUP}, MARKUP, MARKUP, **fields)


def test_a_reply_holding_a_script_is_shown_as_text(show):
    page = show(marked_up())
    page.get_by_text("Wire body").click()
    page.get_by_role("searchbox").fill("<script>")
    expect(page.locator("section:last-child .ot-assistant .ot-text")).to_have_text(MARKUP)
    assert page.title() == f"Trace of {MARKUP}"
    assert page.evaluate("[window.ran, document.scripts.length]") == [None, 2]


def test_notebook_views_show_markup_as_text(show):
    trace = marked_up()
    views = trace.requests, trace.request.messages[0], trace.diff(asked(MARKUP, MARKUP)), trace
    page = show("".join(view._repr_html_() for view in views))
    expect(page.locator(".ot-source").first).to_have_text(MARKUP)
    expect(page.frame_locator("iframe").locator("h1")).to_have_text(MARKUP)
    assert page.evaluate("[window.ran, document.scripts.length]") == [None, 0]


def test_a_request_is_shown_in_full_beside_its_reply(show):
    page = show(ot.Trace.load(SAMPLE))
    request, reply = page.locator("section").all()
    expect(page.locator("header")).to_contain_text("Spent 1 request,")
    expect(page.locator("header")).to_contain_text("Replayed 1 request,")
    for wanted in ("guide@5f3a9c1e", "tool weather", "temperature=0"):
        expect(request).to_contain_text(wanted)
    expect(request.locator("img")).to_have_js_property("naturalWidth", 2)
    expect(request.locator(".ot-space")).to_have_text("·")
    page.get_by_text("Wire body").click()
    expect(request).to_contain_text('"image_url"')
    expect(reply).to_contain_text("attempt 1 failed")
    expect(reply).to_contain_text("call weather")
    assert request.bounding_box()["y"] == reply.bounding_box()["y"]
    page.get_by_role("treeitem").filter(has_text="replayed").click()
    expect(request).to_contain_text("result of weather")
    expect(reply).to_contain_text("Take a coat.")


def test_the_timeline_shows_what_overlapped(show):
    spans = [asked("a", start=0, end=5), asked("b", start=0, end=5), asked("c", start=5, end=10)]
    page = show(ot.Trace("run", start=0, end=10, children=spans))
    whole, a, b, c = (bar.bounding_box() for bar in page.locator(".ot-bar").all())
    assert a["x"] == b["x"] == whole["x"]
    assert c["x"] == pytest.approx(whole["x"] + whole["width"] / 2, abs=1)


def test_the_tree_folds_by_mouse_and_keyboard(show):
    page = show(ot.Trace("run", children=[ot.Trace("step", children=[asked("a")]), asked("b")]))
    rows = page.get_by_role("treeitem")
    rows.nth(1).locator(".ot-fold").click()
    expect(rows).to_have_count(3)
    rows.nth(1).click()
    for key in ("ArrowRight", "ArrowDown"):
        page.keyboard.press(key)
    expect(page.locator(".ot-detail .ot-prompt .ot-text")).to_have_text("a")
    page.get_by_role("button", name="Collapse").click()
    expect(rows).to_have_count(3)


def test_a_failed_run_opens_at_the_span_that_raised(show):
    raised = ot.Trace("parse", error="ValueError: no")
    stopped = asked("b", error="CancelledError")
    page = show(ot.Trace("run", error=raised.error, children=[asked("a"), raised, stopped]))
    expect(page.locator(".ot-detail .ot-title b")).to_have_text("parse")
    page.get_by_role("button", name="Errors 2").click()
    expect(page.get_by_role("treeitem")).to_have_count(2)


def test_ten_thousand_spans_can_be_searched_and_scrolled(show):
    steps = [ot.Trace("step", children=[asked(f"Question {n}.")]) for n in range(5000)]
    page = show(ot.Trace("run", children=steps))
    rows = page.get_by_role("treeitem")
    expect(page.locator("output")).to_have_text("10,001 spans")
    page.get_by_role("tree").press("End")
    expect(rows.last).to_contain_text("Question 4999.")
    assert rows.count() < 100
    page.get_by_role("button", name="Collapse").click()
    page.get_by_role("searchbox").fill("question 4321.")
    expect(rows).to_have_count(3)
    expect(page.locator(".ot-detail mark")).to_have_text("Question 4321.")


def test_histories_that_share_rows_are_each_shown_and_searched_whole(show):
    lines = [f"Line {n} " + "x" * 100 + "." for n in range(30)]
    prompts = ["\n".join([*lines[:n], f"Open {n}"]) for n in (20, 25, 30)]
    page = show(ot.Trace("run", children=[asked(prompt) for prompt in prompts]))
    for query, hits in (("open 20", 1), ("line 22 ", 2), ("line 3 ", 3)):
        page.get_by_role("searchbox").fill(query)
        expect(page.locator("output")).to_have_text(f"{hits} of 4 spans")
    page.get_by_role("treeitem").last.click()
    assert page.locator(".ot-prompt .ot-text").text_content() == prompts[-1]


def test_odd_values_are_shown_faithfully(show):
    output = {"__proto__": -(2**64), 2: float("nan"), 1: (b"ab", object), "s": "\x1b"}
    shown = show(ot.Trace("run", output=output)).locator("section").last
    expect(shown).to_contain_text(
        "\"__proto__\": -18446744073709551616, 2: nan, 1: [<2 bytes>, <class 'object'>]"
    )


def test_light_and_dark_follow_the_system(show):
    page = show(asked("a"))
    for scheme, back in (("light", "rgb(255, 255, 255)"), ("dark", "rgb(20, 23, 28)")):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", back)


def test_a_page_of_many_traces_draws_each_when_it_is_opened(show):
    report = html.Page("Report")
    rows = (f"<details><summary>{n}</summary>{report.embed(asked(n))}</details>" for n in "abc")
    page = show(report.render("".join(rows), js="document.title += '!'"))
    page.get_by_text("b", exact=True).click()
    expect(page.locator(".ot-prompt .ot-text")).to_have_text(["b"])
    assert page.title() == "Report!"


def test_a_long_history_shows_its_ends_and_any_match(show):
    messages = [ot.Message("user", f"Turn {n}.") for n in range(100)]
    page = show(ot.Trace("chat", request=ot.Request("chat", "fake", messages), reply=ot.Reply()))
    turns = page.locator(".ot-user .ot-text")
    expect(turns).to_have_text([f"Turn {n}." for n in (0, *range(92, 100))])
    page.get_by_role("searchbox").fill("turn 40.")
    expect(turns.first).to_have_text("Turn 40.")
    for hidden in (40, 51):
        page.get_by_role("button", name=f"Show {hidden} messages").click()
    expect(turns).to_have_text([message.text for message in messages])
