"""A comparison as a picture: dots for the means and bars for their intervals."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from onetwo_py.core.views.html import escape

if TYPE_CHECKING:
    from onetwo_py.evaluation.comparison import Comparison, Difference
    from onetwo_py.evaluation.report import Summary

_WIDTH, _BAND, _PANEL = 760, 96, 250
_MEANS, _CHANGES = 180, 480
_GREY, _BLUE, _GREEN, _RED = "#8b949e", "#3b82f6", "#16a36a", "#e5484d"


class Plot(str):
    """The text of an SVG image, which a notebook draws."""

    def _repr_svg_(self) -> str:
        return str(self)


def plot_comparison(comparison: Comparison) -> Plot:
    """A band for each metric, on scales of its own."""
    a, b = comparison.a, comparison.b
    parts = [
        _text(_MEANS + _PANEL / 2, 16, "mean, with its 95% interval", "middle"),
        _text(_CHANGES + _PANEL / 2, 16, "b less a, paired by example", "middle"),
    ]
    for band, (name, change) in enumerate(comparison.metrics.items()):
        top, means = 30 + band * _BAND, (a.metrics[name], b.metrics[name])
        parts.append(f'<g font-weight="600">{_text(4, top + 10, name)}</g>')
        parts += [_text(4, top + 30, f"a: {a.name}"), _text(4, top + 50, f"b: {b.name}")]
        ends = _ends(means)
        scale = (0.0, 1.0) if min(ends) >= 0 and max(ends) <= 1 else (min(ends), max(ends))
        parts += _panel(_MEANS, top, scale, [(26, means[0], _GREY), (46, means[1], _BLUE)])
        reach = max(map(abs, _ends([change]))) * 1.1
        colour = _GREY if not change.is_clear else _GREEN if change.mean > 0 else _RED
        parts += _panel(_CHANGES, top, (-reach, reach), [(36, change, colour)])
    height = 30 + _BAND * len(comparison.metrics)
    return Plot(
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" '
        f'width="{_WIDTH}" role="img" font-family="system-ui, sans-serif" font-size="12" '
        f'fill="currentColor"><title>{escape(a.name)} and {escape(b.name)}</title>'
        f"{''.join(parts)}</svg>"
    )


def _ends(results: Sequence[Summary | Difference]) -> list[float]:
    return [x for result in results for x in (result.mean, *result.interval) if math.isfinite(x)]


def _panel(
    left: float,
    top: float,
    scale: tuple[float, float],
    marks: Sequence[tuple[int, Summary | Difference, str]],
) -> list[str]:
    low, high = scale if scale[1] > scale[0] else (scale[0] - 1, scale[0] + 1)

    def x(value: float) -> float:
        return round(left + _PANEL * min(max((value - low) / (high - low), 0), 1), 1)

    parts = []
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(power * n for n in (1, 2, 2.5, 5, 10) if (high - low) / (power * n) <= 5.001)
    for tick in range(math.ceil(low / step), math.floor(high / step + 1e-9) + 1):
        at, opacity = x(tick * step), 0.25 if tick else 0.9
        parts.append(f'<path d="M{at} {top + 14}v46" stroke="{_GREY}" opacity="{opacity}"/>')
        parts.append(f'<g opacity=".66">{_text(at, top + 74, f"{tick * step:g}", "middle")}</g>')
    for offset, result, colour in marks:
        (start, end), y = result.interval, top + offset
        parts.append(f'<path d="M{x(start)} {y}H{x(end)}" stroke="{colour}" stroke-width="3"/>')
        parts.append(f'<circle cx="{x(result.mean)}" cy="{y}" r="5" fill="{colour}"/>')
    return parts


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    short = text if len(text) <= 27 else f"{text[:26]}…"
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(short)}</text>'
