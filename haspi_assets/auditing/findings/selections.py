"""What `select` chose, from the table `frontier`."""

from collections.abc import Iterator
from statistics import mean

from haspi_assets.auditing.findings.wording import Names, listed
from haspi_assets.auditing.gaps.registry import MINIMISED
from haspi_assets.auditing.rows import Row, grouped


def selection_findings(frontier: list[Row], names: Names) -> Iterator[Row]:
    for (encoder, arm), rows in grouped(frontier, "encoder", "arm").items():
        seeds = grouped(rows, "seed").values()
        about = {"encoder": encoder, "arm": arm, "split": "validation", "axis": rows[0]["axis"]}
        about |= {"metric": rows[0]["metric"]}
        model, kept_plain = f"‘{names.model(arm, encoder)}’", [own for own in seeds if own[0]["selected"]]
        for (why,), alike in grouped(({"why": _why_plain(own), **own[0]} for own in kept_plain), "why").items():
            where = f" in {len(alike)} of {len(seeds)} seeds" if len(seeds) > 1 else ""
            yield about | {"kind": "plain_selected", "sentence": f"{model} is the plain model{where}: {why}."}
        if fixed := [own for own in seeds if not own[0]["selected"]]:
            yield about | {"kind": "selected", "sentence": _chosen(model, fixed, len(seeds))}


def _why_plain(rows: list[Row]) -> str:
    plain, *candidates = rows
    budget = f"F1 within {plain['f1_within']:g} of the plain model's on validation"
    if plain["gap"] is None:
        return str(plain["reason"])
    if not any(row["within_budget"] for row in candidates):
        return f"no {plain['grid']} keeps {budget}"
    return f"no {plain['grid']} that keeps {budget} lowers the {MINIMISED[plain['metric']].title}"


def _chosen(model: str, seeds: list[list[Row]], every: int) -> str:
    plain, chosen = [rows[0] for rows in seeds], [row for rows in seeds for row in rows if row["selected"]]
    strengths = listed([f"{strength:g}" for strength in sorted({row["strength"] for row in chosen})], 5)
    gap, f1 = (
        " to ".join(f"{mean(row[key] for row in own):.3f}" for own in (plain, chosen)) for key in ("gap", "macro_f1")
    )
    where = f" in {len(seeds)} of {every} seeds" if len(seeds) < every else ""
    return (
        f"{model} uses the {plain[0]['grid']} {strengths}{where}. On validation, where it was chosen, that takes the "
        f"{MINIMISED[plain[0]['metric']].title} from {gap} and F1 from {f1}. Only the test split can confirm it."
    )
