"""What can be said of each arm against its reference, from the table `comparisons`."""

from collections.abc import Iterator
from statistics import median

from haspi_assets.auditing.comparisons.verdicts import family_of
from haspi_assets.auditing.findings.wording import Names, about, group_of, in_points, listed, span
from haspi_assets.auditing.gaps.registry import parts_of, title_of
from haspi_assets.auditing.rows import Row, grouped

LABELS_DIFFER = "The true labels differ too, so this alone makes neither arm the fairer."
_CHANGES = ("improved", "worsened")
_SCORES = {"auroc": "AUROC", "f1": "F1", "macro_f1": "F1"}


def change_findings(changes: list[Row], gaps: list[Row], explained: list[Row], names: Names) -> Iterator[Row]:
    unequal = {_place(row) for row in gaps if row["metric"] == "base_rate_gap" and row["found"]}
    unequal |= {(split, None, axis, None) for split, _, axis, _ in unequal}
    # Where the true labels differ, an accurate model has a gap in positive rate, and closing it is not fairer.
    selected = (
        row | {"in_labels": _is_of_positive_rate(row) and _place(row) in unequal}
        for row in changes
        if row.get("strength") is None
    )
    signed = grouped(gaps, "encoder", "arm", "split", "label", "axis", "group_name")
    for rows in grouped(selected, "encoder", "arm", "reference_encoder", "reference", "split").values():
        pair = names.subject(rows[0]), f"‘{names.model(rows[0]['reference'], rows[0]['reference_encoder'])}’"
        if of_gaps := [row for row in rows if family_of(row["metric"], row["explainer"]) == "fairness"]:
            yield about(rows[0]) | dict.fromkeys(["label", "metric"]) | _fairness(of_gaps, rows, *pair)
        one_label = len({row["label"] for row in rows} - {None}) == 1
        for row in rows:
            if row["delta"] is None or not _is_told(row, one_label):
                continue
            finding = _change(row, *pair)
            if row["in_labels"]:
                finding["sentence"] += f" {LABELS_DIFFER}"
            elif finding["kind"] == "improved" and row["group_name"] is not None:
                key = tuple(row[key] for key in ("encoder", "arm", "split", "label", "axis", "group_name"))
                finding["sentence"] += _what_remains(row, signed.get(key, []))
            elif finding["kind"] in _CHANGES and row["explainer"]:
                finding["sentence"] += _beside_chance(row, explained)
            yield finding


def _place(row: Row) -> tuple[str, str | None, str, str | None]:
    return row["split"], row["label"], row["axis"], row["group_name"]


def _is_of_positive_rate(row: Row) -> bool:
    return family_of(row["metric"], row["explainer"]) == "fairness" and parts_of(row["metric"]) == ["dpd"]


def _moved(rows: list[Row], verdict: str) -> str:
    """The gaps of groups, and where there are none, those of whole axes."""
    own = [row for row in rows if row["verdict"] == verdict and not row["in_labels"]]
    own = [row for row in own if row["group_name"] is not None] or own
    own = [row for row in own if row["metric"] != "eod"] or own
    by_gap = grouped(own, "metric").items()
    return " and ".join(
        f"the {title_of(name)} for {listed(list(map(group_of, found)), 3)}" for (name,), found in by_gap
    )


def _is_told(row: Row, one_label: bool) -> bool:
    """Every change that is shown, and the summary of performance whatever its verdict."""
    if row["explainer"] and not (row["metric"].startswith("aopc") and row["removal"] == "delete"):
        return False
    if row["metric"] == "f1" and one_label:
        return False
    is_summary = row["metric"] == "macro_f1" or (row["metric"] == "auroc" and one_label)
    return is_summary or row["verdict"] in _CHANGES or row["models_verdict"] in _CHANGES


def _fairness(rows: list[Row], measures: list[Row], model: str, reference: str) -> Row:
    tested = [row for row in rows if row["p_adjusted"] is not None]
    better, worse = (_moved(rows, verdict) for verdict in _CHANGES)
    unseen = f" {len(rows) - len(tested)} of {len(rows)} gaps could not be tested." if len(tested) < len(rows) else ""
    if better and worse:
        kind = "mixed"
        sentence = f"Against {reference}, {model} narrows {better}, but widens {worse}."
    elif better or worse:
        kind, relation, verb = ("fairer", "fairer", "narrows") if better else ("less_fair", "less fair", "widens")
        sentence = f"{model} is {relation} than {reference}: it {verb} {better or worse}."
    elif tested and all(row["verdict"] == "equivalent" for row in tested):
        kind, sentence = "equivalent", f"No tested gap of {model} differs from {reference} by {tested[0]['margin']:g}."
    else:
        kind, sentence = "inconclusive", f"{model} is not shown to be fairer or less fair than {reference}."
        if any(row["models_verdict"] for row in tested):
            sentence += " One seed cannot show that: list three or more under `seeds`."
        elif tested:
            size = min(median(row["detectable"] for row in tested), 1)
            sentence += f" A change of up to about {size:.2f} in a typical gap could have been missed."
    for row in measures if better or worse else ():
        if row["metric"] == "macro_f1" and row["verdict"] in _CHANGES:
            sentence += f" Its F1 is {'higher' if row['delta'] > 0 else 'lower'} by {abs(row['delta']):.3f}."
    return {"kind": kind, "sentence": sentence + unseen}


def _measure(row: Row) -> str:
    if row["explainer"]:
        return f"the {row['metric'].removeprefix('aopc_')} of {row['explainer']}"
    label = f" on {row['label']}" if row["label"] is not None else ""
    if row["metric"] in _SCORES:
        return _SCORES[row["metric"]] + label
    return f"the {title_of(row['metric'])}{label} for {group_of(row)}"


def _change(row: Row, model: str, reference: str) -> Row:
    kind, verdict, what = row["verdict"], row["models_verdict"] or row["verdict"], _measure(row)
    if verdict in _CHANGES and row["models_verdict"]:
        kind, way = "models_differ", "better" if verdict == "improved" else "worse"
        sentence = f"The one trained model of {model} is {way} than that of {reference} in {what} ({span(row)})."
        sentence += " One seed shows nothing about the two methods: list three or more under `seeds`."
    elif verdict in _CHANGES:
        sentence = (
            f"Against {reference}, {model} {'improves' if verdict == 'improved' else 'worsens'} {what} ({span(row)})."
        )
    elif kind == "equivalent":
        sentence = f"{model} is within {row['margin']:g} of {reference} in {what} ({span(row)})."
    else:
        sentence = (
            f"{model} is not shown to differ from {reference} by {row['margin']:g} or more in {what} ({span(row)})."
        )
        if row["reason"]:
            sentence += f" {row['reason'][0].upper()}{row['reason'][1:]}."
        elif row["non_inferior"]:
            sentence += " A loss of that size is ruled out."
    numbers = {"value": row["delta"], **{key: row[key] for key in ("ci_low", "ci_high", "detectable")}}
    return about(row) | numbers | {"kind": kind, "sentence": sentence, "weight": abs(row["delta"]) / row["margin"]}


def _what_remains(change: Row, gaps: list[Row]) -> str:
    parts = [row for row in gaps if row["metric"] in parts_of(change["metric"]) and row["signed_gap"] is not None]
    if not parts:
        return ""
    left = max(parts, key=lambda row: (row["found"], abs(row["signed_gap"])))
    size = f"the group's rate minus the rest's: {in_points(left['signed_gap'], left['ci_low'], left['ci_high'])}"
    if left["found"]:
        return f" A gap remains ({size})."
    if all(max(-row["ci_low"], row["ci_high"]) < change["margin"] for row in parts):
        return f" What is left is too small to matter ({size})."
    return f" The data cannot tell whether a gap remains ({size})."


def _beside_chance(change: Row, explained: list[Row]) -> str:
    """A change that a random ranking shares is the model's, not its explanations'."""
    gains = {
        (row["encoder"], row["arm"]): row["delta"]
        for row in explained
        if all(row[key] == change[key] for key in ("split", "metric", "explainer"))
    }
    ours, theirs = (
        gains.get((change[e], change[a])) for e, a in (("encoder", "arm"), ("reference_encoder", "reference"))
    )
    if ours is None or theirs is None or (chance := change["delta"] - ours + theirs) / change["delta"] <= 0.5:
        return ""
    moved = f"{chance:+.3f}".replace("-", "−")
    return f" A random ranking's moves by {moved}, so this says more of the model than of its explanations."
