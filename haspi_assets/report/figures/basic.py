"""Plots of counts, distributions and estimates with intervals."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.models.decisions.card import Card
from haspi_assets.report.figures.labels import FONT_SIZE, fitted
from haspi_assets.report.figures.layers import (
    DASHED,
    MAX_ROWS,
    Chart,
    Style,
    axis,
    layer,
    legend,
    numbers,
    padded_range,
    plot,
    points,
    row_plot,
    rules,
)
from haspi_assets.report.look import BLUE, GREY, ORANGE

_N_BINS, _MAX_INTEGER_BINS = 40, 80
_PANEL_WIDTH = 230
_VERTICAL_DASH = "M0,-1.5V1.5"


def _count_ticks(largest: float) -> int:
    """Ask for no more ticks than there are whole numbers, so that an axis of counts shows no fractions."""
    return int(min(max(largest, 1), 5))


def bars(values: pd.Series, x_label: str) -> Chart | None:
    """Plot the first values as bars, named by their index. Return None if there are none."""
    shown = values.head(MAX_ROWS)
    if shown.empty:
        return None
    lengths, rows = numbers(shown), np.arange(len(shown))
    low, high = padded_range([0, *lengths])
    x = axis(x_label, [low if (lengths < 0).any() else 0, high])
    if pd.api.types.is_integer_dtype(shown):
        x["axis"]["tickCount"] = _count_ticks(high)
    bar = layer({"type": "rect", "color": BLUE}, x=np.zeros(len(shown)), x2=lengths, y=rows - 0.38, y2=rows + 0.38)
    return row_plot(shown.index, [bar], x)


def _bin_edges(values: np.ndarray) -> np.ndarray:
    if len(values) and np.ptp(values) < _MAX_INTEGER_BINS and (values % 1 == 0).all():  # a bar for each count
        return np.arange(values.min() - 0.5, values.max() + 1)
    return np.histogram_bin_edges(values, bins=_N_BINS)


def histograms(series: Mapping[str, Any], x_label: str, mark: tuple[str, float] | None = None) -> Chart:
    """Plot the distribution of one or two named series. `mark` is the name and the place of a vertical line."""
    # Rounded, so that floating-point noise in equal values does not look like a spread.
    samples = [values[~np.isnan(values)].round(6) for values in map(numbers, series.values())]
    edges = _bin_edges(np.concatenate(samples))
    counts = [np.histogram(values, edges)[0] for values in samples]
    styles = [
        Style(name, shape="square") if index == 0 else Style(name, ORANGE, "square", DASHED, is_hollow=True)
        for index, name in enumerate(series)
    ]
    layers = []
    for style, heights in zip(styles, counts, strict=True):
        area = {"type": "area", "interpolate": "step-after", "fill": style.colour, "stroke": style.colour}
        area_style = {"fillOpacity": 0.2 if style.is_hollow else 0.6, "strokeDash": style.dash, "strokeWidth": 1.5}
        layers.append(layer(area | area_style, x=edges, y=[*heights, heights[-1]], y2=np.zeros(len(edges))))
    if mark:
        styles.append(Style(mark[0], "black", _VERTICAL_DASH, DASHED))
        layers.append(rules(styles[-1], x=[mark[1]]))
    if len(styles) > 1:
        layers.append(legend(*styles))
    tallest = max(int(np.max(counts)), 1)
    return plot(layers, axis(x_label), axis("Documents", [0, 1.05 * tallest], tickCount=_count_ticks(tallest)))


def score_histograms(predictions: pd.DataFrame, card: Card, split: str) -> Chart | None:
    """Plot the scores by true class, for the first label that has a threshold. Return None if no label has one."""
    for decision in card.decisions:
        if decision.threshold is not None:
            rows = predictions[predictions["label"] == decision.label].dropna(subset="truth")
            is_positive = rows["truth"].astype(bool)
            classes = {"negative": rows.loc[~is_positive, "score"], "positive": rows.loc[is_positive, "score"]}
            return histograms(classes, f"Score for {decision.label} in {split}", ("threshold", decision.threshold))
    return None


def _row_names(table: pd.DataFrame, columns: Sequence[str]) -> list[str]:
    return [" · ".join(str(part) for part in row if pd.notna(part)) for row in table[list(columns)].to_numpy()]


def _estimates(rows: pd.DataFrame) -> list[Chart]:
    y = range(len(rows))
    return [rules(Style(), x=rows["ci_low"], x2=rows["ci_high"], y=y), points(Style(), rows["value"], y)]


def intervals(table: pd.DataFrame, name_columns: Sequence[str], x_label: str) -> Chart | None:
    """Plot the first rows' `value`, each with a line from `ci_low` to `ci_high`. Return None if no row has a value."""
    rows = table.dropna(subset="value").head(MAX_ROWS)
    if rows.empty:
        return None
    return row_plot(_row_names(rows, name_columns), _estimates(rows), axis(x_label))


def parity_gaps(fairness: pd.DataFrame) -> Chart | None:
    """Plot the largest demographic parity differences, beside the gaps in the true labels and those due to chance."""
    keys = ["split", "label", "axis", "group_name"]
    base = fairness.loc[fairness["metric"] == "base_rate_gap", [*keys, "value"]].rename(columns={"value": "base"})
    rows = fairness[fairness["metric"] == "dpd"].dropna(subset="value").merge(base, on=keys)
    if rows.empty:
        return None
    rows = (rows[rows["reliable"]] if rows["reliable"].any() else rows).nlargest(MAX_ROWS, "value")
    names = _row_names(rows, [key for key in keys if key == "group_name" or rows[key].nunique() > 1])
    truth = Style("true labels", ORANGE, "diamond", is_hollow=True)
    chance = Style("by chance", GREY, _VERTICAL_DASH)
    layers = [
        *_estimates(rows),
        points(truth, rows["base"], range(len(rows)), size=120),
        points(chance, rows["noise_floor"], range(len(rows)), size=100),
        legend(Style("predicted (DPD, 95%)"), truth, chance),
    ]
    ends = padded_range([0, *rows[["value", "ci_low", "ci_high", "base", "noise_floor"]].to_numpy().ravel()], 0.03)
    return row_plot(names, layers, axis("Gap in positive rate between the group and the rest", ends))


def faithfulness_panels(areas: pd.DataFrame) -> Chart | None:
    """Plot each explainer's AOPC, in a panel for each metric and removal. Return None if there are no rows."""
    if areas.empty:
        return None
    panels = []
    for (removal, metric), explainers in areas.groupby(["removal", "metric"]):
        rows = explainers.head(MAX_ROWS)
        of_metric = areas.loc[areas["metric"] == metric, ["value", "ci_low", "ci_high", "random_value"]]
        x = axis(None, padded_range(of_metric.to_numpy().ravel()), tickCount=4)
        random = rules(Style(colour=GREY, dash=DASHED), x=rows["random_value"].head(1))
        is_leftmost = metric == areas["metric"].min()
        names = rows["explainer"] if is_leftmost else [""] * len(rows)
        better = "lower" if "sufficiency" in metric else "higher"
        measure = metric.removeprefix("aopc_").replace("_", " ")
        heading = [fitted(f"{measure}, {removal}", _PANEL_WIDTH), f"({better} is better)"]
        panels.append(row_plot(names, [random, *_estimates(rows)], x, _PANEL_WIDTH) | {"title": _title(heading)})
    caption = _title(["AOPC with 95% intervals; dashed: random"]) | {"orient": "bottom", "offset": 10}
    return {"concat": panels, "columns": areas["metric"].nunique(), "title": caption}


def _title(lines: list[str]) -> dict[str, Any]:
    return {"text": lines, "fontSize": FONT_SIZE, "fontWeight": "normal", "anchor": "middle"}
