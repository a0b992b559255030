"""Reports and comparisons as text, and as pages whose rows open to their traces."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from onetwo_py.core.content import NO_USAGE
from onetwo_py.core.views import html
from onetwo_py.core.views.html import escape
from onetwo_py.core.views.text import printable, safe_repr
from onetwo_py.evaluation.strategies import Distribution

if TYPE_CHECKING:
    from onetwo_py.evaluation.comparison import Comparison, Difference, Flip
    from onetwo_py.evaluation.report import Report, Row, Summary

Table = list[list[str]]

_NOTEBOOK_ROWS, _NOTEBOOK_CHARACTERS = 200, 20_000_000
_KINDS_OF_ERROR = 3


def _count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def _cut(text: str, length: int) -> str:
    line = " ".join(text[: length * 4].split())
    return line if len(line) <= length else f"{line[: length - 1]}…"


def _figures(result: Summary | Difference, sign: str = "") -> list[str]:
    """The mean and its interval, with enough digits to tell the ends apart."""
    low, high = result.interval
    form = f"{sign}.3g" if high > low and max(-low, high) < 0.01 else f"{sign},.3f"
    return [format(result.mean, form), f"{low:{form}} to {high:{form}}"]


def _size(report: Report) -> str:
    samples = f" × {report.samples} samples" if report.samples > 1 else ""
    return _count(report.examples, "example") + samples


def _health(report: Report) -> str:
    truncated = _count(report.truncated, "reply", "replies")
    return f"{len(report.failures):,} of {len(report.rows):,} failed, {truncated} truncated"


def _troubles(report: Report) -> list[str]:
    """What scored zero by raising, with the commonest reasons."""

    def reasons(subject: str, errors: Iterable[str | None]) -> list[str]:
        kinds: Counter[str] = Counter()
        first: dict[str, str] = {}
        for error in filter(None, errors):
            kinds[kind := error.partition(":")[0]] += 1
            first.setdefault(kind, error)
        shown = kinds.most_common(_KINDS_OF_ERROR)
        counts = [(count, _cut(first[kind], 160)) for kind, count in shown]
        if others := kinds.total() - sum(count for count, _ in counts):
            counts.append((others, "other errors"))
        return [f"{subject} raised on {_count(n, 'row')}, scored zero: {why}" for n, why in counts]

    lines = reasons("The strategy", (row.error for row in report.failures))
    for name, summary in report.metrics.items():
        if summary.errors:
            errors = (row.metric_errors.get(name) for row in report.rows)
            lines += reasons(f"The metric {name}", errors)
    return lines


def _report_table(report: Report) -> Table:
    rows = [[name, *_figures(summary)] for name, summary in report.metrics.items()]
    return [["metric", "mean", "95% interval"], *rows]


def _comparison_table(comparison: Comparison) -> Table:
    table = [["metric", "a", "b", "b - a", "95% interval", "gained", "lost", "verdict"]]
    for name, change in comparison.metrics.items():
        means = [_figures(report.metrics[name])[0] for report in (comparison.a, comparison.b)]
        flips = f"{len(change.gained):,}", f"{len(change.lost):,}"
        verdict = "b is higher" if change.mean > 0 else "a is higher"
        table.append(
            [
                name,
                *means,
                *_figures(change, "+"),
                *flips,
                verdict if change.is_clear else "unclear",
            ]
        )
    return table


def _sides(comparison: Comparison) -> tuple[list[str], list[str]]:
    """A line on each report, and the troubles of both."""
    lines, troubles = [], []
    for side, report in (("a", comparison.a), ("b", comparison.b)):
        tokens = sum((row.usage for row in report.rows), NO_USAGE).total_tokens / len(report.rows)
        lines.append(
            f"{side}: {report.name}, {_size(report)}; {_health(report)}; {tokens:,.0f} tokens a row"
        )
        troubles += [f"{side}: {line}" for line in _troubles(report)]
    return lines, troubles


def _write(above: list[str], table: Table, below: list[str]) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for name, *cells in table
    ]
    return printable("\n".join([*above, "", *lines, "", *below]).rstrip())


def write_report(report: Report) -> str:
    below = [f"{_health(report)}; {report.usage}", *_troubles(report)]
    return _write([f"{report.name}: {_size(report)}"], _report_table(report), below)


def write_comparison(comparison: Comparison) -> str:
    lines, troubles = _sides(comparison)
    return _write(lines, _comparison_table(comparison), troubles)


def _shown(value: object) -> str:
    return str(value) if isinstance(value, str | Distribution) else safe_repr(value)


def _top(title: str, lines: list[str], table: Table, troubles: list[str]) -> str:
    head = "".join(f"<th>{escape(cell)}</th>" for cell in table[0])
    rows = ("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in table[1:])
    return (
        f"<h1>{escape(title)}</h1>"
        + "".join(f'<p class="ot-muted">{escape(line)}</p>' for line in lines)
        + f"<table><tr>{head}</tr>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"
        + "".join(f'<p class="trouble">{escape(line)}</p>' for line in troubles)
    )


def _cells(number: str, texts: Iterable[str], scores: Iterable[str]) -> str:
    shown = "".join(f'<span class="text">{escape(_cut(text, 160))}</span>' for text in texts)
    return f'<span class="number">{number}</span>{shown}{"".join(scores)}'


def _score(text: object, kind: str = "") -> str:
    return f'<span class="score {kind}" title="{escape(text)}">{escape(text)}</span>'


def _outcome(row: Row) -> str:
    return f"✗ {row.error}" if row.error else _shown(row.prediction)


def _fields(fields: Iterable[tuple[str, str]]) -> str:
    items = (f'<dt>{escape(k)}</dt><dd class="ot-text">{escape(v)}</dd>' for k, v in fields)
    return f"<dl>{''.join(items)}</dl>"


def _asked(row: Row) -> str:
    return _fields([("input", _shown(row.input)), ("target", _shown(row.target))])


def _answered(row: Row, page: html.Page, label: str = "prediction") -> str:
    fields = [(label, row.traceback or _outcome(row)), *row.reasons.items()]
    fields += [(name, f"✗ {error}") for name, error in row.metric_errors.items()]
    if row.truncated:
        fields.append(("truncated", _count(row.truncated, "reply", "replies")))
    return _fields(fields) + (page.embed(row.trace) if row.trace else "")


def _row(row: Row, page: html.Page, samples: int) -> str:
    scores = [
        _score("error", "bad")
        if name in row.metric_errors
        else _score(f"{score:.3g}", {0.0: "bad", 1.0: "good"}.get(score, ""))
        for name, score in row.scores.items()
    ]
    number = f"{row.example}.{row.sample}" if samples > 1 else str(row.example)
    tags = {"failed": row.error or row.metric_errors, "truncated": row.truncated}
    tags["missed"] = min(row.scores.values(), default=1) < 1
    cells = _cells(number, [_shown(row.input), _shown(row.target), _outcome(row)], scores)
    return _details([tag for tag in tags if tags[tag]], cells, _asked(row) + _answered(row, page))


def _flip(name: str, flip: Flip, page: html.Page) -> str:
    first, gained = flip.a[0], flip.after > flip.before
    texts = [_shown(first.input), _shown(first.target), _outcome(first), _outcome(flip.b[0])]
    change = _score(f"{flip.before:.2g} → {flip.after:.2g}", "good" if gained else "bad")
    samples = [
        _answered(r, page, side) for side, rows in (("a", flip.a), ("b", flip.b)) for r in rows
    ]
    cells = _cells(str(first.example), texts, [_score(name), change])
    return _details(["gained" if gained else "lost"], cells, _asked(first) + "".join(samples))


def _details(tags: Sequence[str], cells: str, inside: str) -> str:
    return f'<details class="row {" ".join(tags)}"><summary>{cells}</summary>{inside}</details>'


def _page(
    page: html.Page, top: str, filters: Sequence[str], head: str, rows: list[str], total: int
) -> str:
    options = "".join(f"<option>{name}</option>" for name in ("all", *filters))
    partial = f"Here are {len(rows):,} of {total:,} rows. Save an .html page to see them all."
    body = (
        f'<main>{top}<p class="controls"><input type="search" placeholder="Search the rows" '
        f'aria-label="Search the rows"><select aria-label="Which rows">{options}</select>'
        f'<output class="ot-muted"></output></p><div class="head">{head}</div>{"".join(rows)}'
        f'<p class="ot-muted">{partial if len(rows) < total else ""}</p></main>'
    )
    css, js = (Path(__file__).with_name(f"page.{x}").read_text("utf-8") for x in ("css", "js"))
    return page.render(body, css=css, js=js)


def report_page(report: Report, limit: int | None = None) -> str:
    page, rows = html.Page(f"Evaluation of {report.name}"), report.rows
    if limit is not None and len(rows) > limit:  # What went wrong is what there is room for.
        rows = sorted(rows, key=lambda r: not (r.error or r.metric_errors or r.truncated))[:limit]
    lines = [f"{_size(report)}; {_health(report)}; {report.usage}"]
    return _page(
        page,
        _top(report.name, lines, _report_table(report), _troubles(report)),
        ["missed", "failed", "truncated"],
        _cells("", ["input", "target", "prediction"], map(_score, report.metrics)),
        [_row(row, page, report.samples) for row in rows],
        len(report.rows),
    )


def comparison_page(comparison: Comparison, limit: int | None = None) -> str:
    page = html.Page(title := f"{comparison.a.name} and {comparison.b.name}")
    flips = [(name, f) for name, d in comparison.metrics.items() for f in (*d.lost, *d.gained)]
    stride = 1 if limit is None else len(flips) // max(limit, 1) + 1  # Some of every kind.
    lines, troubles = _sides(comparison)
    top = _top(title, lines, _comparison_table(comparison), troubles)
    return _page(
        page,
        f"{top}{comparison.plot()}<h2>Examples that flipped</h2>",
        ["gained", "lost"],
        _cells("", ["input", "target", "a", "b"], map(_score, ["metric", "a → b"])),
        [_flip(name, flip, page) for name, flip in flips[::stride][:limit]],
        len(flips),
    )


def _framed(page_of: Callable[[int], str]) -> str:
    limit = _NOTEBOOK_ROWS
    while len(document := page_of(limit)) > _NOTEBOOK_CHARACTERS and limit:
        limit //= 8
    return html.framed(document)


def show_report(report: Report) -> str:
    return _framed(lambda limit: report_page(report, limit))


def show_comparison(comparison: Comparison) -> str:
    return _framed(lambda limit: comparison_page(comparison, limit))
