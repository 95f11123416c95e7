"""The report: one HTML file with no script and no outside resource."""

import base64
import io
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from haspi_assets.explain.explanation import MOSTLY_NOISE
from haspi_assets.figures import verdicts as verdict_figures
from haspi_assets.metrics.findings import KINDS
from haspi_assets.metrics.findings.wording import grouped
from haspi_assets.report.results import Results
from haspi_assets.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_EXAMPLE_WORDS, _EXAMPLE_MODELS = 60, 4


@dataclass(frozen=True)
class Plate:
    section: str
    caption: str
    figure: "Figure"

    @property
    def source(self) -> str:
        """SVG inside an image, where it cannot run anything. Its text stays text, so any script gets a font."""
        import matplotlib

        drawn = io.BytesIO()
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "haspi"}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from font")
            self.figure.savefig(drawn, format="svg", metadata={"Date": None})
        return f"data:image/svg+xml;base64,{base64.b64encode(drawn.getvalue()).decode()}"


def plates(results: Results) -> list[Plate]:
    return [Plate(section, caption, figure) for section, caption, figure in _figures(results.tables) if figure]


def _figures(tables: dict[str, pd.DataFrame]) -> Iterator[tuple[str, str, "Figure | None"]]:
    for split, rows in tables["disparities"].groupby("split", sort=False):
        yield "gaps", f"The largest gaps on {split}", verdict_figures.signed_gaps(rows)
    for (model, against, split), rows in tables["comparisons"].groupby(["model", "against", "split"], sort=False):
        yield "changes", f"{model} against {against} on {split}", verdict_figures.changes(rows)
    yield "strength", "Performance and fairness at each λ", verdict_figures.strength_curves(tables["curves"])
    points = tables["trade_off"]
    widest = points.groupby("explainer", sort=False)["model"].nunique()
    points = points[points["explainer"].isin(widest.nlargest(1).index)]
    yield "faithfulness", "Fairness against faithfulness on test, a point a model", verdict_figures.trade_off(points)


def _words(row: dict[Any, Any], centre: int) -> list[tuple[str, float]]:
    """Of a long text, the stretch around `centre`. Values run from −1 to 1."""
    values = np.zeros(len(row["words"]))
    values[np.asarray(row["word_indices"], int)] = row["word_values"]
    first = max(0, min(centre - _EXAMPLE_WORDS // 2, len(values) - _EXAMPLE_WORDS))
    shown = list(zip(row["words"], values / (np.abs(values).max(initial=0) or 1), strict=True))
    cut = [("…", 0.0)]
    return cut * (first > 0) + shown[first : first + _EXAMPLE_WORDS] + cut * (first + _EXAMPLE_WORDS < len(shown))


def _examples(table: pd.DataFrame) -> Iterator[list[dict[Any, Any]]]:
    for _, own in table.groupby(["doc_id", "label"], sort=False):
        rows = own.head(_EXAMPLE_MODELS).to_dict("records")
        strongest = np.abs(rows[0]["word_values"])
        centre = int(rows[0]["word_indices"][strongest.argmax()]) if len(strongest) else 0
        yield [row | {"words": _words(row, centre)} for row in rows]


def _shown(value: Any) -> Any:
    from markupsafe import Markup

    if isinstance(value, str):
        return value if isinstance(value, Markup) else printable(value)
    if pd.isna(value):
        return "–"
    return f"{value:.3f}".replace("-", "−") if isinstance(value, float) else value


def render(results: Results, figures: list[Plate]) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("haspi_assets.report", "."),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    tables = {
        name: table.astype(object).where(table.notna(), None).to_dict("records")
        for name, table in results.tables.items()
    }
    return environment.get_template("page.html").render(
        manifest=results.manifest,
        findings=grouped(tables["findings"], "kind"),
        meanings=KINDS,
        mostly_noise=MOSTLY_NOISE,
        plates=figures,
        tables=tables,
        examples=list(_examples(results.tables["examples"])),
        version=version("haspi-assets"),
    )
