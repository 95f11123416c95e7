"""The parts that plots are made of, as plain Vega-Lite, because Altair is slow to import.

Users' text goes only into data values and titles. Field names are fixed here, and no chart has an expression.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.report.figures.labels import FONT_SIZE, fitted, text_width
from haspi_assets.report.look import BLUE

Chart = dict[str, Any]
"""A Vega-Lite specification with its data inline: a whole plot, or one layer of it."""

MAX_ROWS = 20
SOLID, DASHED, DOTTED = (1, 0), (5, 3), (1, 3)
_WIDTH, _MIN_WIDTH, _HEIGHT, _ROW_HEIGHT, _NAME_WIDTH = 560, 300, 180, 22, 380  # in pixels


@dataclass(frozen=True)
class Style:
    """How one series is drawn, and what the legend calls it."""

    name: str = ""
    colour: str = BLUE
    shape: str = "circle"
    """A Vega symbol, where "stroke" stands for a line."""
    dash: tuple[int, int] = SOLID
    is_hollow: bool = False

    @property
    def fill(self) -> str:
        return "transparent" if self.is_hollow else self.colour


def numbers(values: Any) -> np.ndarray:
    """Return the values as floats, with NaN for those that are missing or infinite."""
    floats = pd.Series(values).to_numpy(float, na_value=np.nan)
    return np.where(np.isfinite(floats), floats, np.nan)


def layer(mark: dict[str, Any], text: Iterable[str] | None = None, **channels: Any) -> Chart:
    """Draw the mark once a row, with a column of numbers for each channel. Rows that lack a number are left out."""
    columns = {channel: numbers(values) for channel, values in channels.items()}
    encoding = {channel: {"field": channel} for channel in columns}
    rows = pd.DataFrame(columns)
    if text is not None:
        rows["text"], encoding["text"] = list(text), {"field": "text"}
    for channel in encoding.keys() - {"text", "x2", "y2"}:
        encoding[channel]["type"] = "quantitative"
    return {"mark": mark, "data": {"values": rows.dropna().to_dict("records")}, "encoding": encoding}


def points(style: Style, x: Any, y: Any, size: int = 60) -> Chart:
    mark = {"type": "point", "shape": style.shape, "fill": style.fill, "stroke": style.colour, "strokeWidth": 1.5}
    return layer(mark | {"size": size, "opacity": 1}, x=x, y=y)


def line(style: Style, x: Any, y: Any) -> Chart:
    return layer({"type": "line", "color": style.colour, "strokeDash": style.dash}, x=x, y=y)


def rules(style: Style, **channels: Any) -> Chart:
    """Draw straight lines: across the plot at each `x` or `y`, or from `x` to `x2` at each `y`."""
    return layer({"type": "rule", "color": style.colour, "strokeDash": style.dash, "strokeWidth": 1.5}, **channels)


def legend(*styles: Style) -> Chart:
    """Make a layer without rows, whose scales put the styles in a legend."""
    names = [fitted(style.name, _NAME_WIDTH) for style in styles]
    ranges = {
        "fill": [style.fill for style in styles],
        "stroke": [style.colour for style in styles],
        "shape": [style.shape for style in styles],
        "strokeDash": [style.dash for style in styles],
    }
    size = 300 if any(style.shape == "stroke" for style in styles) else 100  # a dash shows only in a longer line
    shown = {"title": None, "orient": "top", "symbolSize": size, "symbolOpacity": 1, "clipHeight": 22}
    encoding = {
        channel: {"field": "name", "scale": {"domain": names, "range": values}, "legend": shown}
        for channel, values in ranges.items()
    }
    return {"mark": "point", "data": {"values": []}, "encoding": encoding}


def padded_range(values: Any, margin: float = 0.05) -> list[float]:
    """Return the ends of an axis that holds the values, also when there are none or all are equal."""
    known = [value for value in numbers(values).tolist() if not np.isnan(value)] or [0.0, 1.0]
    low, high = min(known), max(known)
    size = max(abs(low), abs(high))
    padding = margin * (high - low if high - low > 1e-6 * size else size or 1.0)
    return [low - padding, high + padding]


def axis(title: str | None, ends: Sequence[float] | None = None, **settings: Any) -> dict[str, Any]:
    """Describe an axis. Without `ends`, the plot makes it as long as its layers need."""
    scale = {"zero": False, "nice": False} | ({"domain": list(ends)} if ends else {})
    shown = {"title": title and fitted(title, _WIDTH), "tickCount": 6, "labelFlush": False}
    return {"type": "quantitative", "scale": scale, "axis": shown | settings}


def hidden_axis(start: float, end: float) -> dict[str, Any]:
    return axis(None, [start, end]) | {"axis": None}


def _with_domain(encoding: dict[str, Any], channel: str, layers: Sequence[Chart]) -> dict[str, Any]:
    rows = [row for part in layers for row in part["data"]["values"]]
    values = [row[field] for row in rows for field in (channel, f"{channel}2") if field in row]
    return encoding | {"scale": {"domain": padded_range(values)} | encoding["scale"]}


def plot(
    layers: Sequence[Chart], x: dict[str, Any], y: dict[str, Any], width: float = _WIDTH, height: float = _HEIGHT
) -> Chart:
    """Put the layers on one pair of axes."""
    axes = {"x": _with_domain(x, "x", layers), "y": _with_domain(y, "y", layers)}
    placed = [
        part | {"encoding": {name: axes.get(name, {}) | channel for name, channel in part["encoding"].items()}}
        for part in layers
    ]
    return {"layer": placed, "width": width, "height": height}


def row_plot(names: Iterable[object], layers: Sequence[Chart], x: dict[str, Any], width: float | None = None) -> Chart:
    """Plot layers whose `y` is a row number, with each row's name on its left.

    Names are text marks and not an axis, which would merge the rows whose names are equal once shortened.
    """
    labels = [fitted(name, _NAME_WIDTH) for name in names]
    n_rows = max(len(labels), 1)
    mark = {"type": "text", "align": "right", "x": -8, "fontSize": FONT_SIZE}
    y = hidden_axis(n_rows - 0.4, -0.6)
    width = width or max(_WIDTH - round(max(map(text_width, labels), default=0)), _MIN_WIDTH)
    return plot([*layers, layer(mark, labels, y=range(len(labels)))], x, y, width, _ROW_HEIGHT * n_rows + 4)
