"""Small figures for the UI. Colours are Okabe and Ito's, and shapes differ too, for colour-blind readers."""

import textwrap
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
import pandas as pd

from haspi_assets.models.decisions.card import Card
from haspi_assets.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

BLUE, ORANGE, GREEN, GREY = "#0072B2", "#D55E00", "#009E73", "#666666"
MAX_ROWS = 20
_WIDTH = 7.2


def canvas(x_label: str, height: float = 2.8, left: float = 0.85) -> tuple["Figure", "Axes"]:
    """With margins in inches. Matplotlib's own layout would measure every label twice, which doubles the time."""
    from matplotlib.figure import Figure

    label = textwrap.fill(printable(x_label), 44)
    figure, bottom = Figure(figsize=(_WIDTH, height)), 0.55 + 0.17 * label.count("\n")
    axes = figure.add_axes((left / _WIDTH, bottom / height, 1 - (left + 0.3) / _WIDTH, 1 - (bottom + 0.4) / height))
    axes.set_xlabel(label, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _inches(label: str) -> float:
    return min(sum(0.08 if char.isascii() and not char.isupper() else 0.11 for char in label), 3.8)


def row_canvas(names: Iterable[Any], x_label: str) -> tuple["Figure", "Axes"]:
    labels = [name if len(name := printable(str(row))) <= 44 else f"{name[:20]}…{name[-23:]}" for row in names]
    figure, axes = canvas(x_label, 1.4 + 0.24 * len(labels), 0.3 + max(map(_inches, labels), default=0))
    axes.set_yticks(range(len(labels)), labels, parse_math=False)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.grid(axis="x", alpha=0.3)
    axes.set_axisbelow(True)
    return figure, axes


def _names(table: pd.DataFrame, columns: Sequence[str]) -> list[str]:
    return [" · ".join(str(part) for part in row if pd.notna(part)) for row in table[list(columns)].to_numpy()]


def legend(figure: "Figure") -> None:
    figure.legend(loc="upper right", ncols=3, frameon=False)


def bars(values: pd.Series, x_label: str) -> "Figure | None":
    if (shown := values.head(MAX_ROWS)).empty:
        return None
    figure, axes = row_canvas(shown.index, x_label)
    axes.barh(range(len(shown)), shown.to_numpy(float), color=BLUE)
    return figure


def histograms(series: Mapping[str, Any], x_label: str, mark: tuple[str, float] | None = None) -> "Figure":
    figure, axes = canvas(x_label)
    everything = np.concatenate([np.asarray(values, dtype=float) for values in series.values()])
    edges = np.histogram_bin_edges(everything.round(6), bins=40).tolist()
    if len(everything) and np.ptp(everything) < 80 and (everything % 1 == 0).all():  # counts: a bar each, with no gaps
        edges = np.arange(everything.min() - 0.5, everything.max() + 1).tolist()
    for (name, values), colour, hatch in zip(series.items(), (BLUE, ORANGE), ("", "///"), strict=False):
        axes.hist(values, edges, histtype="stepfilled", alpha=0.55, color=colour, hatch=hatch, label=name)
    if mark:
        axes.axvline(mark[1], color="black", linestyle="--", label=mark[0])
    axes.set_ylabel("Documents")
    if mark or len(series) > 1:
        legend(figure)
    return figure


def score_histograms(predictions: pd.DataFrame, card: Card, split: str) -> "Figure | None":
    """Scores by true class, for the first label that has a threshold."""
    for decision in card.decisions:
        if decision.threshold is not None:
            rows = predictions[predictions["label"] == decision.label].dropna(subset="truth")
            classes = {
                "negative": rows.loc[~rows["truth"], "score"],
                "positive": rows.loc[rows["truth"], "score"],
            }
            return histograms(classes, f"Score for {decision.label} in {split}", ("threshold", decision.threshold))
    return None


def _points(axes: "Axes", rows: pd.DataFrame, label: str | None = None) -> None:
    axes.hlines(range(len(rows)), rows["ci_low"].to_numpy(float), rows["ci_high"].to_numpy(float), color=BLUE)
    axes.plot(rows["value"].to_numpy(float), range(len(rows)), "o", color=BLUE, label=label)


def intervals(table: pd.DataFrame, name_columns: Sequence[str], x_label: str) -> "Figure | None":
    if (rows := table.dropna(subset="value").head(MAX_ROWS)).empty:
        return None
    figure, axes = row_canvas(_names(rows, name_columns), x_label)
    _points(axes, rows)
    return figure


def parity_gaps(fairness: pd.DataFrame) -> "Figure | None":
    """The largest DPDs, beside the gap in the true labels and the gap to expect by chance."""
    keys = ["split", "label", "axis", "group_name"]
    base = fairness.loc[fairness["metric"] == "base_rate_gap", [*keys, "value"]].rename(columns={"value": "base"})
    rows = fairness[fairness["metric"] == "dpd"].dropna(subset="value").merge(base, on=keys)
    if rows.empty:
        return None
    rows = (rows[rows["reliable"]] if rows["reliable"].any() else rows).nlargest(MAX_ROWS, "value")
    names = _names(rows, [key for key in keys if key == "group_name" or rows[key].nunique() > 1])
    figure, axes = row_canvas(names, "Gap in positive rate between the group and the rest")
    _points(axes, rows, "predicted (DPD, 95%)")
    axes.plot(
        rows["base"].to_numpy(float),
        range(len(rows)),
        "D",
        color=ORANGE,
        fillstyle="none",
        label="true labels",
    )
    axes.plot(
        rows["noise_floor"].to_numpy(float),
        range(len(rows)),
        "|",
        color=GREY,
        markersize=12,
        label="by chance",
    )
    axes.set_xlim(left=-0.02 * axes.get_xlim()[1])
    legend(figure)
    return figure


def faithfulness_panels(areas: pd.DataFrame) -> "Figure":
    """Each explainer's AOPC, for both metrics and both removals. The dashed line is the random ranking's."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.6, 1.9 + 0.5 * areas["explainer"].nunique()), layout="constrained")
    panels = figure.subplots(2, 2, sharex="col", sharey=True).ravel()
    for axes, ((removal, metric), rows) in zip(panels, areas.groupby(["removal", "metric"]), strict=True):
        _points(axes, rows)
        axes.axvline(rows["random_value"].iloc[0], color=GREY, linestyle="--")
        axes.set_yticks(range(len(rows)), rows["explainer"])
        axes.set_ylim(len(rows) - 0.4, -0.6)
        better = "lower" if "sufficiency" in metric else "higher"
        axes.set_title(f"{metric.removeprefix('aopc_')}, {removal}\n({better} is better)", size=10)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("AOPC with 95% intervals; dashed: random", size=10)
    return figure


def save_png(figure: "Figure", path: Path | BinaryIO) -> None:
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # the preview has the same text
        figure.set_dpi(90)
        FigureCanvasAgg(figure).print_png(path)  # savefig would draw it twice
