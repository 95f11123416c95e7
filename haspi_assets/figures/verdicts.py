"""The report's figures, which the UI shows too. They are narrow, with names above their rows, to read on a phone."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from haspi_assets.figures.basic import BLUE, GREEN, GREY, ORANGE
from haspi_assets.metrics.gaps import COMPARED_GAPS, COMPARED_MEANS
from haspi_assets.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

WIDTH, MOST_GROUPS, MOST_MODELS, MOST_CHANGES = 4.6, 10, 8, 14
_COLOURS = (BLUE, ORANGE, GREEN, "#CC79A7", "#E69F00", "#56B4E9", "#000000", GREY)
_MARKERS = "os^vPX*h"
_VERDICTS = {
    "improved": (BLUE, "^"),
    "worsened": (ORANGE, "v"),
    "equivalent": (GREEN, "s"),
    "inconclusive": (GREY, "o"),
}


def _short(text: Any, length: int = 48) -> str:
    text = printable(str(text)).replace("\n", " ").replace("$", r"\$")
    return text if len(text) <= length else f"{text[: length // 2]}…{text[1 - length // 2 :]}"


def _style(index: int) -> dict[str, Any]:
    return {"color": _COLOURS[index % MOST_MODELS], "marker": _MARKERS[index % MOST_MODELS]}


def _canvas(height: float, panels: int = 1) -> tuple["Figure", list["Axes"]]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(WIDTH, height), layout="constrained")
    axes = list(figure.subplots(panels, sharex=True, squeeze=False)[:, 0])
    for own in axes:
        own.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _legend(figure: "Figure", axes: "Axes") -> None:
    entries = {str(line.get_gid()): line for line in axes.lines if line.get_gid()}
    columns = 1 if max(map(len, entries)) > 22 else 2
    figure.legend(entries.values(), entries, loc="outside upper left", ncols=columns, frameon=False, fontsize=9)


def _rows(height: float, x_label: str) -> tuple["Figure", "Axes"]:
    figure, [axes] = _canvas(height)
    axes.spines["left"].set_visible(False)
    axes.set(yticks=[], xlabel=x_label)
    axes.axvline(0, color="black", linewidth=0.8, zorder=0)
    axes.grid(axis="x", alpha=0.25)
    return figure, axes


def _heading(axes: "Axes", y: float, parts: Sequence[Any]) -> None:
    text = _short(" · ".join(str(part) for part in parts if pd.notna(part)), 54)
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    axes.text(0, y, text, transform=axes.get_yaxis_transform(), va="center", size=9, bbox=backing)


def signed_gaps(disparities: pd.DataFrame) -> "Figure | None":
    """The largest gaps in positive rate of each `model`, beside the gap in the true labels."""
    keys = ["split", "label", "axis", "group_name"]
    rows = disparities[disparities["metric"].isin(["dpd", "base_rate_gap"])].dropna(subset="signed_gap")
    rows = rows[rows["reliable"]] if rows["reliable"].any() else rows
    if (predicted := rows[rows["metric"] == "dpd"]).empty:
        return None
    groups = predicted["signed_gap"].abs().groupby([predicted[key] for key in keys]).max().nlargest(MOST_GROUPS).index
    models = list(predicted["model"].unique())[:MOST_MODELS]
    step = 1.9 + 0.6 * (len(models) + 1)
    figure, axes = _rows(
        1.2 + 0.1 * len(models) + 0.13 * step * len(groups), "Positive rate: group − rest (95% interval)"
    )
    named = [at for at, key in enumerate(keys) if key in ("axis", "group_name") or rows[key].nunique() > 1]
    for place, group in enumerate(groups):
        own = rows[(rows[keys] == list(group)).all(axis=1)]
        _heading(axes, place * step, [group[at] for at in named])
        truth = own.loc[own["metric"] == "base_rate_gap", "signed_gap"]
        for gap in truth.head(1):  # there is none where all documents have one class
            axes.plot(gap, place * step + 1.2, "D", color="black", fillstyle="none", markersize=5, gid="true labels")
        for index, model in enumerate(models):
            for row in own[(own["metric"] == "dpd") & (own["model"] == model)].to_dict("records"):
                y = place * step + 1.8 + 0.6 * index
                axes.hlines(y, row["ci_low"], row["ci_high"], color=_style(index)["color"])
                axes.plot(row["signed_gap"], y, linestyle="", markersize=4.5, gid=_short(model), **_style(index))
    axes.set_ylim(len(groups) * step - 0.6, -0.8)
    _legend(figure, axes)
    return figure


def changes(comparisons: pd.DataFrame, difference: str = "Arm − reference") -> "Figure | None":
    """One arm's summary measures, and then its clearest single changes, with their verdicts."""
    rows = comparisons.dropna(subset="delta")
    summary = rows["metric"].isin(["macro_f1", *COMPARED_MEANS]) | (
        (rows["metric"] == "auroc") & (rows["label"].nunique() == 1)
    )
    summary |= rows["metric"].str.startswith("aopc") & (rows["removal"] == "delete")
    single = rows[rows["metric"].isin(COMPARED_GAPS) & rows["reliable"].astype(bool)].sort_values("p_adjusted")
    if (rows := pd.concat([rows[summary].head(MOST_CHANGES - 5), single]).head(MOST_CHANGES)).empty:
        return None
    figure, axes = _rows(1.2 + 0.34 * len(rows), f"{difference} (95% interval)")
    for place, row in enumerate(rows.to_dict("records")):
        colour, marker = _VERDICTS[row["verdict"]]
        metric = f"{row['metric'].removeprefix('aopc_')} {'↑' if row['higher_is_better'] else '↓'}"
        label = row["label"] if comparisons["label"].nunique() > 1 else None
        _heading(axes, place, [metric, label, row["axis"], row["group_name"], row["explainer"]])
        axes.hlines(place + 0.48, row["ci_low"], row["ci_high"], color=colour)
        axes.plot(row["delta"], place + 0.48, marker, color=colour, gid=row["verdict"])
    axes.set_ylim(len(rows), -0.4)
    _legend(figure, axes)
    return figure


def strength_curves(curves: pd.DataFrame) -> "Figure | None":
    """From rows of model, measure, strength, mean, low and high: a panel a measure, with the range over seeds."""
    if curves.empty:
        return None
    strengths, models = sorted(curves["strength"].unique()), list(curves["model"].unique())[:MOST_MODELS]
    figure, panels = _canvas(0.9 + 0.1 * len(models) + 1.3 * curves["measure"].nunique(), curves["measure"].nunique())
    for axes, (measure, rows) in zip(panels, curves.groupby("measure", sort=False), strict=True):
        for index, model in enumerate(models):
            own = rows[rows["model"] == model].sort_values("strength")
            x = np.searchsorted(strengths, own["strength"]) + 0.03 * (index - (len(models) - 1) / 2)
            axes.vlines(x, own["low"], own["high"], color=_style(index)["color"], alpha=0.6)
            axes.plot(x, own["mean"], markersize=5, gid=_short(model), **_style(index))
        axes.set_title(_short(measure), size=10, loc="left")
    panels[-1].set_xticks(range(len(strengths)), [f"{strength:g}" for strength in strengths])
    panels[-1].set_xlabel("λ (bars span the seeds)")
    _legend(figure, panels[0])
    return figure


def trade_off(points: pd.DataFrame) -> "Figure | None":
    """From rows of model, explainer, mean_dpd and sufficiency: a point for each seed."""
    if points.empty:
        return None
    models = list(points["model"].unique())[:MOST_MODELS]
    figure, [axes] = _canvas(3.4 + 0.1 * len(models))
    for index, model in enumerate(models):
        own = points[points["model"] == model]
        axes.plot(own["mean_dpd"], own["sufficiency"], linestyle="", alpha=0.85, gid=_short(model), **_style(index))
    axes.set(
        xlabel="Mean DPD (lower is fairer)",
        ylabel=f"Sufficiency of {points['explainer'].iloc[0]}\n(lower is more faithful)",
    )
    axes.grid(alpha=0.25)
    _legend(figure, axes)
    return figure
