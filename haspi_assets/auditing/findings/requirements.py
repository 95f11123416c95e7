"""Whether each requirement holds, from the table `requirements`."""

from collections.abc import Iterator

from haspi_assets.auditing.findings.wording import Names, about
from haspi_assets.auditing.rows import Row, grouped

_SHOWN = 5
_PLACE = ("split", "metric", "label", "axis", "group_name", "explainer", "removal", "top_fraction", "rationale_rule")


def requirement_findings(required: list[Row], names: Names) -> Iterator[Row]:
    for rows in grouped(required, "requirement_number").values():
        failing = [row for row in rows if row["met"] is False]
        shared = {
            key: value
            for key, value in about((failing or rows)[0]).items()
            if all(row.get(key) == value for row in failing or rows)
        }
        sentence = f"Expected {rows[0]['requirement']}. Actual: {outcome(rows, names)}"
        yield shared | {"kind": "requirement_broken" if failing else "requirement_met", "sentence": sentence}


def outcome(rows: list[Row], names: Names) -> str:
    """What one requirement's rows came to."""

    def examples(own: list[Row]) -> str:
        shown = [f"{_subject(row, names)}: {row['reason']}".removeprefix(": ") for row in own[:_SHOWN]]
        return "; ".join(shown) + ("; and more." if len(own) > _SHOWN else ".")

    if len(rows) == 1 and rows[0]["arm"] is None:
        return f"{rows[0]['reason']}."
    skipped = [row for row in rows if row["met"] is None]
    checked = len(rows) - len(skipped)
    # Rows that are known to be beyond the limit come before those that are only unknown.
    failing = sorted((row for row in rows if row["met"] is False), key=lambda row: row["tested_value"] is None)
    found = f"{len(failing):,} of {checked:,} fail. {examples(failing)}" if failing else f"all {checked:,} rows hold."
    return found + (f" {len(skipped):,} skipped, and not checked: {examples(skipped)}" if skipped else "")


def _subject(row: Row, names: Names) -> str:
    model = [] if row["arm"] is None else [names.model(row["arm"], row["encoder"])]
    return " · ".join(str(name) for name in (*model, *map(row.get, _PLACE)) if name is not None)
