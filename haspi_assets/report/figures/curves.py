"""Figures of training."""

from typing import TYPE_CHECKING

import pandas as pd

from haspi_assets.report.figures.basic import BLUE, GREY, MAX_ROWS, ORANGE, canvas, legend, row_canvas

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def loss_curve(curve: pd.DataFrame, *, has_pair_loss: bool) -> "Figure":
    window = max(1, len(curve) // 40)
    figure, axes = canvas("Step (dotted lines end an epoch)")
    smooth = curve.rolling(window, min_periods=1).mean()
    axes.plot(curve["step"], smooth["task_loss"], color=BLUE, label="task loss")
    if has_pair_loss:
        axes.plot(curve["step"], smooth["pair_loss"], color=ORANGE, linestyle="--", label="extra loss, before λ")
    for step in curve.groupby("epoch")["step"].max():
        axes.axvline(step, color=GREY, linestyle=":")
    axes.set_ylabel("Loss" if window == 1 else f"Loss, mean of {window} steps")
    legend(figure)
    return figure


def pair_cosines(pairs: pd.DataFrame) -> "Figure":
    shown = pairs.head(MAX_ROWS)
    names = [f"{high}/{low} ({share:.0%})" for high, low, share in shown[["high", "low", "active_share"]].to_numpy()]
    figure, axes = row_canvas(names, "Cosine in neutral sentences. In brackets: the share of documents where active")
    axes.plot(shown["cosine_before"], range(len(shown)), "o", color=BLUE, fillstyle="none", label="before")
    axes.plot(shown["cosine_after"], range(len(shown)), "D", color=ORANGE, markersize=4, label="after training")
    legend(figure)
    return figure


def strength_curve(table: pd.DataFrame, selected: float) -> "Figure":
    figure, axes = canvas("λ")
    axes.plot([f"{strength:g}" for strength in table["strength"]], table["macro_f1"], "o-", color=BLUE)
    axes.axvline(table["strength"].tolist().index(selected), color=ORANGE, linestyle="--", label="selected")
    axes.set_ylabel("Validation macro-F1")
    legend(figure)
    return figure


def frontier(table: pd.DataFrame, gap: str, grid: str) -> "Figure":
    figure, axes = canvas(f"Validation: {gap}. Numbers are each point's {grid}")
    best, chosen = table[table["on_frontier"]].sort_values("gap"), table[table["selected"]]
    axes.plot(best["gap"], best["macro_f1"], "-", color=BLUE, label="frontier")
    axes.plot(table["gap"], table["macro_f1"], "o", color=BLUE)
    axes.plot(chosen["gap"], chosen["macro_f1"], "D", color=ORANGE, fillstyle="none", markersize=12, label="selected")
    axes.axhline(table["macro_f1"][0] - table["f1_within"][0], color=GREY, linestyle="--", label="budget")
    for strength, *point in table[["strength", "gap", "macro_f1"]].dropna().to_numpy():
        axes.annotate(f"{strength:g}" if strength else "plain", point, xytext=(9, -11), textcoords="offset points")
    axes.margins(0.12)
    axes.set_ylabel("Validation macro-F1")
    legend(figure)
    return figure
