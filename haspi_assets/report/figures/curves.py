"""Plots of training, and of the choice between an intervention's strengths."""

import math

import numpy as np
import pandas as pd

from haspi_assets.report.figures.labels import FONT_SIZE
from haspi_assets.report.figures.layers import (
    DASHED,
    DOTTED,
    MAX_ROWS,
    Chart,
    Style,
    axis,
    layer,
    legend,
    line,
    padded_range,
    plot,
    points,
    row_plot,
    rules,
)
from haspi_assets.report.look import GREY, ORANGE

_MAX_POINTS, _MAX_EPOCH_LINES, _MAX_STRENGTH_LABELS = 300, 50, 12


def _thinned(rows: pd.DataFrame, most: int) -> pd.DataFrame:
    """Keep at most `most` evenly spaced rows, with the first and the last among them."""
    return rows.iloc[np.linspace(0, len(rows) - 1, min(len(rows), most)).round().astype(int)]


def loss_curve(curve: pd.DataFrame, *, has_pair_loss: bool) -> Chart:
    """Plot the moving average of the training loss, and that of the extra loss if there is one."""
    window = max(1, len(curve) // 40)
    styles = {"task_loss": Style("task loss", shape="stroke")}
    if has_pair_loss:
        styles["pair_loss"] = Style("extra loss, before λ", ORANGE, "stroke", DASHED)
    smooth = curve[list(styles)].rolling(window, min_periods=1).mean().assign(step=curve["step"])
    shown = _thinned(smooth, _MAX_POINTS)
    draw = points if len(shown) == 1 else line  # a line through one point is invisible
    layers = [draw(style, shown["step"], shown[column]) for column, style in styles.items()]
    epoch_ends = curve.groupby("epoch")["step"].max()
    has_epoch_lines = len(epoch_ends) <= _MAX_EPOCH_LINES
    if has_epoch_lines:
        layers.append(rules(Style(colour=GREY, dash=DOTTED), x=epoch_ends))
    x = axis("Step (dotted lines end an epoch)" if has_epoch_lines else "Step", grid=False, tickMinStep=1)
    y = axis("Loss" if window == 1 else f"Loss, mean of {window} steps")
    return plot([*layers, legend(*styles.values())], x, y)


def pair_cosines(pairs: pd.DataFrame) -> Chart:
    """Plot the cosine between the two words of each of the first pairs, before and after training."""
    shown = pairs.head(MAX_ROWS)
    names = [f"{high}/{low} ({share:.0%})" for high, low, share in shown[["high", "low", "active_share"]].to_numpy()]
    before, after = Style("before", is_hollow=True), Style("after training", ORANGE, "diamond")
    layers = [
        points(before, shown["cosine_before"], range(len(shown)), size=100),
        points(after, shown["cosine_after"], range(len(shown)), size=40),
        legend(before, after),
    ]
    x = axis("Cosine in neutral sentences. In brackets: the share of documents where active")
    return row_plot(names, layers, x)


def strength_curve(table: pd.DataFrame, selected: float) -> Chart:
    """Plot validation macro-F1 at each λ. The strengths are evenly spaced, since a grid spans orders of magnitude."""
    places = np.arange(len(table))
    labelled = places[:: math.ceil(len(table) / _MAX_STRENGTH_LABELS) or 1]
    labels = [f"{strength:g}" for strength in table["strength"].iloc[labelled]]
    chosen = Style("selected", ORANGE, "stroke", DASHED)
    layers = [
        rules(chosen, x=places[table["strength"] == selected]),
        line(Style(), places, table["macro_f1"]),
        points(Style(), places, table["macro_f1"]),
        layer({"type": "text", "y": "height", "dy": 14, "fontSize": FONT_SIZE}, labels, x=labelled),
        legend(chosen),
    ]
    x = axis("λ", values=labelled.tolist(), labels=False, titlePadding=20)
    return plot(layers, x, axis("Validation macro-F1"))


def frontier(table: pd.DataFrame, gap: str, grid: str) -> Chart:
    """Plot each strength's macro-F1 against its gap. The first row is the plain model, which sets the F1 budget."""
    best, selected = table[table["on_frontier"]].sort_values("gap"), table[table["selected"]]
    least_f1 = (table["macro_f1"] - table["f1_within"]).head(1)
    labelled = table if len(table) <= MAX_ROWS else selected
    names = [f"{strength:g}" if strength else "plain" for strength in labelled["strength"]]
    # Strengths with the same result share a label, or their names would be printed over each other.
    labels = labelled.assign(name=names).groupby(["gap", "macro_f1"], as_index=False)["name"].agg(", ".join)
    label_mark = {"type": "text", "align": "left", "dx": 10, "dy": 11, "fontSize": FONT_SIZE}
    front, budget = Style("frontier", shape="stroke"), Style("budget", GREY, "stroke", DASHED)
    chosen = Style("selected", ORANGE, "diamond", is_hollow=True)
    layers = [
        rules(budget, y=least_f1),
        line(front, best["gap"], best["macro_f1"]),
        points(Style(), table["gap"], table["macro_f1"], size=40),
        points(chosen, selected["gap"], selected["macro_f1"], size=300),
        layer(label_mark, labels["name"], x=labels["gap"], y=labels["macro_f1"]),
        legend(front, chosen, budget),
    ]
    x = axis(f"Validation: {gap}. Numbers are each point's {grid}", padded_range(table["gap"], 0.12))
    y = axis("Validation macro-F1", padded_range([*table["macro_f1"], *least_f1], 0.15))
    return plot(layers, x, y)
