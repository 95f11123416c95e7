"""The plots in Dagster's UI, on awkward tables and in awkward processes."""

import io
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import vl_convert
from PIL import Image

from haspi_assets.report.figures import basic, curves
from haspi_assets.report.figures.highlights import highlighted_examples
from haspi_assets.report.figures.png import to_png

LITERAL = ["a.b[0]", '"it\'s" \\', "$x_1^2$", "datum.x + 1", "__proto__", "<b>&amp;", "`${1}`", "女性", "النساء"]
AWKWARD = [
    *LITERAL,
    "two\nlines",
    "\x00\x1b\u202e\uffff",
    "",
    "long " * 2000,
    "e" + "\u0301" * 5000,
    "a ב 女 😀 हिन्दी ع",
]


def table_of(values):
    """A table with the columns that every plot reads: awkward names, and `values` for each number."""
    n_rows = len(values)
    numeric = "value ci_low ci_high noise_floor random_value task_loss pair_loss cosine_before cosine_after "
    numeric += "active_share macro_f1 gap f1_within score error"
    names = pd.Series([AWKWARD[row % len(AWKWARD)] for row in range(n_rows)], dtype="str")
    return pd.DataFrame(
        dict.fromkeys(numeric.split(), values)
        | dict.fromkeys(["group_name", "explainer", "high", "low", "text"], names)
        | dict.fromkeys(["doc_id", "step", "epoch", "strength"], np.arange(n_rows))
        | dict.fromkeys(["reliable", "on_frontier", "selected", "truth"], np.arange(n_rows) % 7 == 0)
    ).assign(split="test", label=LITERAL[1], axis="origin", removal="delete")


def with_metrics(table, *metrics):
    return pd.concat([table.assign(metric=metric) for metric in metrics])


def examples(table):
    explanations = table.assign(word_indices=[[0]] * len(table), word_values=[[value] for value in table["score"]])
    return highlighted_examples(explanations, table.assign(text=table["text"] + " word"))


CARD = SimpleNamespace(decisions=[SimpleNamespace(label=LITERAL[1], threshold=0.5)])
PLOTS = {
    "bars": lambda table: basic.bars(table.set_index("group_name")["value"], " ".join(AWKWARD)),
    "histograms": lambda table: basic.histograms({"documents": table["value"]}, LITERAL[0], ("limit", 64)),
    "scores": lambda table: basic.score_histograms(table, CARD, "test"),
    "intervals": lambda table: basic.intervals(table, ["label", "group_name"], LITERAL[1]),
    "parity": lambda table: basic.parity_gaps(
        with_metrics(table.drop_duplicates("group_name"), "dpd", "base_rate_gap")
    ),
    "faithfulness": lambda table: basic.faithfulness_panels(with_metrics(table, "aopc_sufficiency")),
    "loss": lambda table: curves.loss_curve(table, has_pair_loss=True),
    "cosines": curves.pair_cosines,
    "strengths": lambda table: curves.strength_curve(table, 0),
    "frontier": lambda table: curves.frontier(table, "gap", "λ"),
    "examples": examples,
}
VALUES = {
    "empty": pd.Series([], dtype=float),
    "not finite": pd.Series([np.nan, np.inf, np.nan]),
    "all null": pd.Series([None] * 3, dtype="Float64"),
    "one row": pd.Series([0.25]),
    "500 rows": pd.Series(np.linspace(-1, 1, 500)),
}


@pytest.mark.parametrize("plot", PLOTS)
def test_every_plot_draws_awkward_tables_at_a_readable_size(plot, capfd):
    for case, values in VALUES.items():
        chart = PLOTS[plot](table_of(values))
        if chart is None:
            assert values.isna().all(), case
            continue
        image = Image.open(io.BytesIO(to_png(chart)))
        image.load()
        assert 200 < image.width < 950 and image.height < 650, case
    assert capfd.readouterr() == ("", "")


def drawn_texts(chart):
    svg = ElementTree.fromstring(vl_convert.vegalite_to_svg(chart))
    return [element.text for element in svg.findall(".//{*}text")]


def test_names_and_titles_are_drawn_as_written():
    title = " ".join(LITERAL)
    assert {*LITERAL, title} <= set(drawn_texts(basic.bars(pd.Series(1, index=LITERAL), title)))


def test_names_that_are_equal_once_shortened_keep_their_rows():
    names = [f"{'start ' * 20}{middle}{' end' * 20}" for middle in "AB"]
    first, second = (text for text in drawn_texts(basic.bars(pd.Series(1, index=names), "")) if "…" in text)
    assert first == second


def test_a_million_rows_are_aggregated_before_vega_sees_them():
    values, steps = np.random.default_rng(0).random(1_000_000), np.arange(1_000_000)
    curve = pd.DataFrame({"step": steps, "epoch": steps // 100, "task_loss": values})
    for chart in basic.histograms({"documents": values}, "Score"), curves.loss_curve(curve, has_pair_loss=False):
        assert len(json.dumps(chart)) < 20_000


def test_a_chart_cannot_load_a_url():
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        url = f"http://127.0.0.1:{server.server_port}/rows.json"
        with pytest.raises(ValueError, match="not allowed"):
            to_png({"mark": "point", "data": {"url": url}})


def test_threads_draw_what_one_thread_draws():
    charts = [basic.bars(pd.Series({"train": count}), "Documents") for count in range(3)]
    with ThreadPoolExecutor(3) as pool:
        threaded = list(pool.map(to_png, charts))
    assert threaded == [to_png(chart | {"description": "not cached"}) for chart in charts]


IN_AWKWARD_PROCESSES = """
import os, resource, signal
from haspi_assets.report.figures.png import to_png
chart = {"mark": "point", "data": {"values": [{}]}}
if os.fork() == 0:
    resource.setrlimit(resource.RLIMIT_AS, (16 * 2**30,) * 2)
    print("address space capped:", to_png(chart), flush=True)
    os._exit(0)
os.wait()
resource.setrlimit(resource.RLIMIT_DATA, (1_500_000_000,) * 2)
png = to_png(chart)
print("data capped:", png[1:4].decode(), flush=True)
if os.fork() == 0:
    signal.alarm(60)
    print("forked:", to_png(chart | {"description": "not cached"}) == png, flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the caps on memory are Linux's")
def test_neither_a_fork_nor_a_cap_on_memory_stops_the_process():
    done = subprocess.run([sys.executable, "-c", IN_AWKWARD_PROCESSES], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["address space capped: None", "data capped: PNG", "forked: True"], done.stderr
    assert "ulimit -v" in done.stderr
