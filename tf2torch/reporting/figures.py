"""Where the marks of the report's two figures go. The template draws them."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tf2torch.contracts.results import Conversion
from tf2torch.contracts.verification import Comparison

ROW_HEIGHT = 26
LANE_WIDTH = 16
MOST_LANES = 14
PLOT_WIDTH, PLOT_HEIGHT = 860, 180
LEAST_EXPONENT = -9  # smaller errors, and none, lie on the plot's floor


@dataclass(frozen=True)
class Diagram:
    """A dot for each input and layer, one to a row, in lanes like a commit graph."""

    width: int
    height: int
    dots: list[tuple[int, int]]
    edges: list[str]  # SVG paths


@dataclass(frozen=True)
class Mark:
    x: float
    y: float
    comparison: Comparison


@dataclass(frozen=True)
class Plot:
    marks: list[Mark]
    tolerance: str  # the points of an SVG polyline
    ticks: list[tuple[float, str]]
    width: int = PLOT_WIDTH
    height: int = PLOT_HEIGHT


def layer_diagram(conversion: Conversion) -> Diagram:
    arguments = {port.name: row for row, port in enumerate(conversion.inputs)}
    feeders: list[list[int]] = [[] for _ in arguments]
    for layer in conversion.layers:
        rows = [arguments[name] for name in layer.arguments if name in arguments]
        rows += [len(arguments) + position for position in layer.inputs]
        feeders.append([row for row in rows if row < len(feeders)])
    last_use = {feeder: row for row, each in enumerate(feeders) for feeder in each}
    taken_until = [0] * MOST_LANES
    dots = []
    for row in range(len(feeders)):
        free = (lane for lane, until in enumerate(taken_until) if until <= row)
        lane = next(free, MOST_LANES - 1)
        taken_until[lane] = max(taken_until[lane], last_use.get(row, row))
        dots.append((LANE_WIDTH * (lane + 1), ROW_HEIGHT * row + ROW_HEIGHT // 2))
    edges = [
        _edge(dots[feeder], dot) for dot, each in zip(dots, feeders) for feeder in each
    ]
    width = max((x for x, _ in dots), default=0) + LANE_WIDTH
    return Diagram(width, ROW_HEIGHT * len(dots), dots, edges)


def _edge(start: tuple[int, int], end: tuple[int, int]) -> str:
    (x, y), (to_x, to_y) = start, end
    bend = to_y - ROW_HEIGHT // 2
    return f"M{x} {y}V{to_y - ROW_HEIGHT}C{x} {bend} {to_x} {bend} {to_x} {to_y}"


def error_plot(comparisons: list[Comparison]) -> Plot:
    step = PLOT_WIDTH / max(len(comparisons), 1)
    marks = [
        Mark(round(step * (index + 0.5), 1), _height(each.error), each)
        for index, each in enumerate(comparisons)
    ]
    tolerance = " ".join(
        f"{mark.x + side * step / 2:.1f},{_height(mark.comparison.tolerance)}"
        for mark in marks
        for side in (-1, 1)
    )
    ticks = [
        (_height(10.0**e), f"1e{e}" if e else "1")
        for e in range(0, LEAST_EXPONENT - 1, -3)
    ]
    return Plot(marks, tolerance, ticks)


def _height(error: float | None) -> float:
    exponent = 0 if error is None else math.log10(max(error, 10.0**LEAST_EXPONENT))
    return round(PLOT_HEIGHT * abs(min(exponent, 0) / LEAST_EXPONENT), 1)
