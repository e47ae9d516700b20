"""Lay series out as the paths and ticks of an SVG chart. The report's template draws them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

WIDTH, HEIGHT = 520, 220
LEFT, RIGHT, TOP, BOTTOM = 52, WIDTH - 14, 10, HEIGHT - 36
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#8c6d31", "#888888", "#5e3c99")

Points = Sequence[tuple[float, float]]
Style = Literal["lines", "areas", "bars"]


class Shape(NamedTuple):
    """One series, as an SVG path."""

    label: str
    colour: str
    path: str


@dataclass(frozen=True)
class Chart:
    """A chart in the SVG's own coordinates. Each tick is a position and a label."""

    title: str
    style: Style
    shapes: list[Shape]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    mark: float | None


def chart(title: str, style: Style, series: Mapping[str, Points], days: float, mark: float | None) -> Chart:
    """Lay out a chart over `days`, with a vertical line at the day `mark`.

    Areas and bars are stacked, so their series must have the same days.
    """
    series = {label: points for label, points in series.items() if any(value for _, value in points)}
    floors: dict[float, float] = {}
    bands = {}
    for label, points in series.items():
        bands[label] = [(day, floors.get(day, 0), floors.get(day, 0) + value) for day, value in points]
        floors |= {} if style == "lines" else {day: high for day, _, high in bands[label]}
    highest = max((high for band in bands.values() for _, _, high in band), default=1)
    y_step = _round_step(highest / 4)
    top = y_step * math.ceil(highest / y_step)

    def x(day: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * min(max(day / days, 0), 1), 1)

    def y(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * value / top, 1)

    def path(band: list[tuple[float, float, float]]) -> str:
        if style == "bars":
            width = round(0.85 * (RIGHT - LEFT) / len(band), 1)
            return "".join(f"M{x(day)},{y(low)}V{y(high)}h{width}V{y(low)}Z" for day, low, high in band)
        back = [f"{x(day)},{y(low)}" for day, low, _ in reversed(band)] if style == "areas" else []
        return "M" + "L".join([*(f"{x(day)},{y(high)}" for day, _, high in band), *back])

    x_step = _round_step(days / 8)
    return Chart(
        title,
        style,
        [
            Shape(label, _COLOURS[n % len(_COLOURS)], path(band))
            for n, (label, band) in enumerate(bands.items())
        ],
        [(x(n * x_step), f"{n * x_step:g}") for n in range(int(days / x_step + 1e-9) + 1)],
        [(y(n * y_step), f"{n * y_step:,g}") for n in range(round(top / y_step) + 1)],
        None if mark is None else x(mark),
    )


def _round_step(least: float) -> float:
    """Return the least step of 1, 2 or 5 times a power of ten that is not under `least`."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
