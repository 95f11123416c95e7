"""Whether each explainer beats a random ranking, from the table `random_comparisons`."""

from collections.abc import Iterator

from haspi_assets.auditing.findings.wording import Names, about, span
from haspi_assets.auditing.rows import Row, grouped

_OUTCOMES = {
    "improved": "beats a random ranking",
    "worsened": "loses to a random ranking",
    "equivalent": "is no different from a random ranking",
    "inconclusive": "is not shown to beat a random ranking",
}


def explainer_findings(explained: list[Row], names: Names) -> Iterator[Row]:
    for rows in grouped(explained, "encoder", "arm", "split", "explainer").values():
        verdicts = {row["verdict"] for row in rows}
        parts = [
            f"{_OUTCOMES[row['verdict']]} on {row['metric'].removeprefix('aopc_')}"
            + ("" if row["delta"] is None else f" ({span(row)})")
            for row in rows
        ]
        sentence = f"For {names.subject(rows[0])}, {rows[0]['explainer']} {', and '.join(parts)}."
        if not any(row["p_adjusted"] is not None for row in rows):
            sentence += " Too few documents were explained to test it: raise `explain.documents`."
        kind = "beats_random" if verdicts == {"improved"} else "not_above_random"
        kind = "worse_than_random" if "worsened" in verdicts else kind
        yield about(rows[0]) | {"metric": None, "kind": kind, "sentence": sentence}
