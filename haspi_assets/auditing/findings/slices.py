"""What can be said of a search for slices, from the tables `slices` and `slice_searches`."""

from collections.abc import Iterator

from haspi_assets.auditing.findings.wording import Names, about, in_points, percent
from haspi_assets.auditing.gaps.registry import ERRORS
from haspi_assets.auditing.rows import Row

AXIS = "slice"
"""The axis of such findings. Their group's name is the slice's definition."""


def slice_findings(slices: list[Row], searches: list[Row], of_groups: list[Row], names: Names) -> Iterator[Row]:
    def key(row: Row, *more: str) -> tuple[object, ...]:
        return tuple(row[name] for name in ("encoder", "arm", "split", *more))

    confirmed = [row for row in slices if row["confirmed"]]
    harmed = (row for row in of_groups if row["kind"] == "harmed")
    told = {(*key(row, "label", "metric"), clause(row["axis"], row["group_name"])) for row in harmed}
    yield from (_harmed(row, names) for row in confirmed if key(row, "label", "metric", "slice") not in told)
    for row in searches:
        found, model = about(row) | {"axis": AXIS, "weight": 2}, names.subject(row)
        if row["reason"]:
            yield found | {"kind": "not_checked", "sentence": f"No slices of {model} were searched: {row['reason']}."}
        elif key(row) not in map(key, confirmed):
            sentence = (
                f"A search of {row['candidates']:,} candidate slices confirmed none on which {model} errs more. It had "
                f"{row['n_confirming']:,} documents to confirm on, and can miss a small slice or a small gap."
            )
            yield found | {"kind": "no_evidence", "sentence": sentence}


def clause(column: str, value: str) -> str:
    """The definition of a listed group, or of one value of a kept column."""
    return f"{column} is “{value}”"


def _harmed(row: Row, names: Names) -> Row:
    error, gap = ERRORS[row["metric"]], row["slice_value"] - row["rest_value"]
    sentence = (
        f"{names.subject(row)} has more {error.name} on {row['label']} where {row['slice']}: "
        f"{percent(row['slice_value'])} (among {row['n_tested']:,} {error.among}) against {percent(row['rest_value'])} "
        f"for the rest ({in_points(gap, row['ci_low'], row['ci_high'])}). That is about {row['excess_errors']:,} more "
        f"{error.name} than at that rate. A search found this slice in one half of the documents, and these figures "
        "are from the other half."
    )
    numbers = {name: row[name] for name in ("rest_value", "ci_low", "ci_high", "excess_errors")}
    numbers |= {"value": gap, "group_value": row["slice_value"], "weight": row["excess_errors"]}
    return about(row) | numbers | {"kind": "harmed", "axis": AXIS, "group_name": row["slice"], "sentence": sentence}
