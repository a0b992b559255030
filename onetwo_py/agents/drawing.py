"""A graph as Mermaid text, and as an SVG picture laid out from left to right."""

from __future__ import annotations

import re
from dataclasses import dataclass
from html import escape
from itertools import pairwise
from typing import Any
from unicodedata import east_asian_width

from onetwo_py.agents.graph import END, Graph

_ROW, _HEIGHT, _GAP, _MARGIN, _LETTER = 54, 32, 72, 24, 7.9
_INK, _FAINT, _PAPER = "#1f2937", "#6b7280", "#ffffff"


def _caption(label: Any, target: str) -> str:
    return "" if label is None or label == target else str(label)


def mermaid(graph: Graph[Any]) -> str:
    def quoted(text: str) -> str:
        return '"' + re.sub(r"[^\w .,?-]", lambda found: f"#{ord(found[0])};", text) + '"'

    ids = {name: f"n{index}" for index, name in enumerate([*graph.nodes, END])}
    lines = ["flowchart LR", *(f"{ids[name]}[{quoted(name)}]" for name in graph.nodes)]
    lines.append(f'{ids[END]}(["end"])')
    for name in graph.nodes:
        for label, target in graph.arrows(name):
            caption = _caption(label, target)
            lines.append(f"{ids[name]} -->{caption and f'|{quoted(caption)}|'} {ids[target]}")
    lines.append(f"style {ids[graph.start]} stroke-width:3px")
    return "\n    ".join(lines)


@dataclass(slots=True)
class _Spot:
    """A node, or with no name, the room that a long edge takes in a column that it crosses."""

    name: str | None
    x: float = 0
    y: float = 0
    half: float = 0
    crowd: int = 0


def _depths(graph: Graph[Any]) -> dict[str, int]:
    """Each node's column: after all that lead to it, but for the edges that close a loop."""
    finished: list[str] = []
    seen, stack = {graph.start}, [(graph.start, reversed(graph.arrows(graph.start)))]
    while stack:
        if target := next((to for _, to in stack[-1][1] if to not in seen), None):
            seen.add(target)
            stack.append((target, reversed(graph.arrows(target))))
        else:
            finished.append(stack.pop()[0])
    depths = dict.fromkeys(reversed(finished), 0)
    order = {name: index for index, name in enumerate(depths)}
    for name in depths:
        for _, target in graph.arrows(name):
            if order[target] > order[name]:
                depths[target] = max(depths[target], depths[name] + 1)
    return depths


def _width(text: str) -> float:
    return _LETTER * sum(1 + (east_asian_width(letter) in "WF") for letter in text)


def svg(graph: Graph[Any]) -> str:
    depths = _depths(graph)
    spots = {name: _Spot(name) for name in depths}
    columns: list[list[_Spot]] = [[] for _ in range(max(depths.values()) + 1)]
    gaps = [float(_GAP)] * len(columns)
    routes: list[tuple[list[_Spot], str]] = []
    for name, spot in spots.items():
        columns[depths[name]].append(spot)
        captions: dict[str, list[str]] = {}
        for label, target in graph.arrows(name):
            captions.setdefault(target, []).append(_caption(label, target))
        for target, labels in captions.items():
            step = 1 if depths[target] > depths[name] else -1
            route = [spot]
            for column in range(depths[name] + step, depths[target], step):
                route.append(_Spot(None))
                columns[column].append(route[-1])
            caption = ", ".join(filter(None, labels)) if len(captions) > 1 else ""
            routes.append(([*route, spots[target]], caption))
            gap = depths[name] - (step < 0)
            gaps[gap] = max(gaps[gap], _width(caption) + _GAP)

    rows, left = max(map(len, columns)), float(_MARGIN)
    for members, gap_after in zip(columns, gaps, strict=True):
        half = max(_width(spot.name or "") for spot in members) / 2 + 14
        for row, spot in enumerate(members):
            spot.x, spot.half, spot.crowd = left + half, half, len(members)
            spot.y = _MARGIN + _ROW * (row + (rows - len(members) + 1) / 2)
        right, left = left + 2 * half, left + 2 * half + gap_after
    width, height = right + _MARGIN, rows * _ROW + 2 * _MARGIN

    drawn = [_edge(route, caption) for route, caption in routes]
    return "".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" '
            f'viewBox="0 0 {width:.0f} {height}" font-family="monospace" font-size="13" '
            f'text-anchor="middle" role="img" aria-label="A graph of {len(graph.nodes)} nodes">'
            f'<rect width="100%" height="100%" rx="8" fill="{_PAPER}"/>',
            *(line for line, _ in drawn),
            *(_node(spot, spot.name == graph.start) for spot in spots.values()),
            *(caption for _, caption in drawn),
            "</svg>",
        ]
    )


def _node(spot: _Spot, is_start: bool) -> str:
    name = "end" if spot.name == END else spot.name or ""
    fill, radius = (
        ("#e5e7eb", 16) if spot.name == END else ("#bfdbfe" if is_start else "#eff6ff", 5)
    )
    return (
        f'<rect x="{spot.x - spot.half:.0f}" y="{spot.y - _HEIGHT / 2:.0f}" rx="{radius}" '
        f'width="{2 * spot.half:.0f}" height="{_HEIGHT}" fill="{fill}" stroke="{_INK}"/>'
        + _text(name, spot.x, spot.y, f'fill="{_INK}"')
    )


def _edge(route: list[_Spot], caption: str) -> tuple[str, str]:
    """The line and the caption. An edge that goes back is dashed, and runs a little lower."""
    first, last = route[0], route[-1]
    way = 1 if last.x > first.x else -1
    if first is last:
        x, y = first.x, first.y - _HEIGHT / 2
        path = f"M{x + 10:.0f},{y:.0f} c0,-16 -20,-16 -20,0"
        head, middle = f"M{x - 10:.0f},{y:.0f} l-3,-7 h8 z", (x + 16 + _width(caption) / 2, y - 10)
    else:
        path, places = "", []
        for a, b in pairwise(route):
            x0, y0, x, y = a.x + way * a.half, a.y - 6 * way, b.x - way * b.half, b.y - 6 * way
            # It runs level beside the fuller column, where edges lie apart and a caption has room.
            bend = x0 if a.crowd < b.crowd else x - way * _GAP
            mid, level = bend + way * _GAP / 2, bend + way * _GAP
            path += f"{'L' if path else 'M'}{x0:.0f},{y0:.0f} H{bend:.0f} "
            path += f"C{mid:.0f},{y0:.0f} {mid:.0f},{y:.0f} {level:.0f},{y:.0f} H{x:.0f} "
            inset = way * (_width(caption) / 2 + 8)
            places.append((x - inset, y) if a.crowd < b.crowd else (x0 + inset, y0))
        head = f"M{x:.0f},{y:.0f} l{-8 * way},-4 v8 z"
        middle = places[0][0], places[0][1] - 9 * way
    dashes = ' stroke-dasharray="4 3"' if way < 0 else ""
    halo = f'fill="{_INK}" font-size="11" stroke="{_PAPER}" stroke-width="4" paint-order="stroke"'
    return (
        f'<path d="{path}" fill="none" stroke="{_FAINT}"{dashes}/>'
        f'<path d="{head}" fill="{_FAINT}"/>',
        caption and _text(caption, *middle, halo),
    )


def _text(text: str, x: float, y: float, style: str) -> str:
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return f'<text x="{x:.0f}" y="{y + 4:.0f}" {style}>{escape(printable)}</text>'
