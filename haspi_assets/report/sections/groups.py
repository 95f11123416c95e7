"""Every group's errors, and the slices that were tested."""

from haspi_assets.auditing.findings.wording import percent, points
from haspi_assets.auditing.gaps.registry import ERRORS
from haspi_assets.auditing.rows import Row, grouped
from haspi_assets.report.decision import HARM, UNCHECKED, is_error_gap
from haspi_assets.report.parts import Body, Chapter, Figure, ShownTable, TableCell, interval_row, kind_in_words, view_of
from haspi_assets.report.results import Results
from haspi_assets.report.words import NONE, capital, counted, distinct, gap_in_points, others, who

PLACE = ("encoder", "arm", "split", "label", "axis")
ERROR_GAPS = """
    SELECT rank, encoder, arm, split, label, axis, group_name, metric, kind,
           group_value, rest_value, value, ci_low, ci_high, excess_errors
    FROM findings
    WHERE study = $study AND metric IN ('fpr_gap', 'tpr_gap') AND group_name IS NOT NULL
      AND reference IS NULL AND kind NOT LIKE 'requirement%'"""
_TRIALS = """
    SELECT encoder, arm, split, label, axis, group_name, metric, group_trials AS n, against FROM disparities
    WHERE study = $study UNION ALL
    SELECT encoder, arm, split, label, 'slice', slice, metric, n_tested, NULL FROM slices WHERE study = $study"""
_SLICES = "FROM slices WHERE study = $study ORDER BY NOT confirmed, excess_errors DESC NULLS LAST"
_MARKS = {"harmed": "bad", "seeds_differ": "bad", "favoured": "good", "no_evidence": "none"}
_MOST_ROWS = 8000


def rate(value: float | None) -> TableCell:
    return TableCell(NONE if value is None else percent(value), value)


def _point(rows: list[Row]) -> str:
    error, harmed = ERRORS[rows[0]["metric"]].name, [row for row in rows if row["kind"] in HARM]
    for way, found in {"more": harmed, "fewer": [row for row in rows if row["kind"] == "favoured"]}.items():
        if found:
            is_one = len(found) == 1 and not found[0]["is_slice"]
            subject = (
                f"{who(found[0], with_axis=False)} gets"
                if is_one
                else f"{distinct(found)} get{'s' * (len(found) == 1)}"
            )
            return capital(f"{subject} {way} {error} than {others(found[0])}")
    if all(row["kind"] in UNCHECKED for row in rows):
        return f"No group's {error} could be tested"
    return f"No group is shown to get more {error}"


def _figure(results: Results, rows: list[Row]) -> Figure:
    known = sorted(
        (row for row in rows if row["value"] is not None),
        key=lambda row: (row["kind"] not in HARM, row["kind"] in UNCHECKED, -row["value"]),
    )
    shown = [
        interval_row(
            row["group_name"],
            row,
            "value",
            _MARKS.get(row["kind"], "few"),
            f"{points(row['value'])}, {kind_in_words(row['kind'])}",
            100,
        )
        for row in known
    ]
    lacking = f"No rate for {counted(len(rows) - len(known), 'group')}: see the table." * (len(known) < len(rows))
    chart = "intervals", f"{capital(ERRORS[rows[0]['metric']].name)}: group minus others, in points"
    sql = results.narrowed(ERROR_GAPS, rows[0], *PLACE, "metric")
    return Figure(_point(rows), chart, shown, sql, view_of(rows[0]), lacking)


def _cells(row: Row, trials: int | None) -> list[TableCell]:
    return [
        TableCell(row["group_name"], anchor=f"f{row['rank']}"),
        TableCell(ERRORS[row["metric"]].name),
        TableCell(kind_in_words(row["kind"]), is_bad=row["kind"] in HARM),
        rate(row["group_value"]),
        rate(row["rest_value"]),
        TableCell(gap_in_points(row), row["value"]),
        TableCell(NONE if trials is None else f"{trials:,}", trials),
    ]


def groups(results: Results) -> Chapter:
    def key(row: Row) -> tuple[str, ...]:
        return tuple(row[name] for name in (*PLACE, "group_name", "metric"))

    counts = {key(row): row for row in results.rows(_TRIALS)}
    views = list(grouped(filter(is_error_gap, results.findings), *PLACE).values())
    # The page opens on the reference's worst view, and is kept small by leaving out those that matter least.
    views.sort(key=lambda rows: (rows[0]["kind"] not in HARM, rows[0]["model"] != results.models[0]))
    kept, size = [], 0
    for rows in views:
        kept += [rows] if (size := size + len(rows)) <= _MOST_ROWS else []
    note = "A false alarm flags a document that lacks the label, and a miss passes one that has it. Each group is "
    note += "compared with all other documents"
    named = {row["axis"]: row["against"] for row in counts.values() if row["against"]}
    note += "".join(f"; on {axis}, with “{name}”" for axis, name in named.items()) + ". Rates are means over seeds."
    if len(kept) < len(views):
        note += (
            f" {len(views) - len(kept)} of {len(views)} views are left out to keep this file small: query `findings`."
        )
    table = ShownTable(
        "Errors by group",
        ["Group", "Error", "Finding", "Its rate", "Others' rate", "Gap in points [95% interval]", "Documents"],
        [Body([_cells(row, counts.get(key(row), {}).get("n")) for row in rows], view_of(rows[0])) for rows in kept],
        "Documents are those that the group's rate is counted among.",
    )
    figures = [_figure(results, own) for rows in kept for _, own in sorted(grouped(rows, "metric").items())]
    return Chapter("groups", "Groups", note, figures, [table])


def slices(results: Results) -> Chapter:
    ranks = {
        (*(row[key] for key in PLACE[:-1]), row["group_name"], row["metric"]): row["rank"]
        for row in results.findings
        if row["is_slice"]
    }
    rows = []
    for row in results.by_model(_SLICES):
        rank = ranks.get((*(row[key] for key in PLACE[:-1]), row["slice"], row["metric"]))
        gap = None if None in (row["slice_value"], row["rest_value"]) else row["slice_value"] - row["rest_value"]
        rows.append(
            {
                "Texts where": TableCell(row["slice"], anchor=f"f{rank}" if rank else ""),
                "Model": row["model"],
                "Split": row["split"],
                "Error": f"{ERRORS[row['metric']].name} on {row['label']}",
                "Finding": TableCell("confirmed" if row["confirmed"] else "not confirmed", is_bad=row["confirmed"]),
                "Its rate": rate(row["slice_value"]),
                "Others' rate": rate(row["rest_value"]),
                "Gap in points [95% interval]": TableCell(gap_in_points(row | {"value": gap}), gap),
            }
        )
    note = (
        "Sets of texts that nobody listed. A search proposed them on one half of the documents, and the other "
        "half tested them."
    )
    return Chapter("slices", "Slices", note, tables=[ShownTable.of("Slices that were tested", rows)])
