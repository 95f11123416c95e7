"""What can be said of each group, from the table `disparities`."""

from collections.abc import Iterator

from haspi_assets.auditing.findings.wording import Names, about, group_of, in_points, percent, points
from haspi_assets.auditing.gaps.disparities import ONE_CLUSTER, RISE_TO_SEE
from haspi_assets.auditing.gaps.registry import ERRORS
from haspi_assets.auditing.rows import Row, grouped
from haspi_assets.stats.proportions import ALPHA

_LARGEST_USEFUL = 0.5
"""A test that could miss a larger gap than this has too few documents to be called a test."""


def group_findings(gaps: list[Row], names: Names) -> Iterator[Row]:
    for rows in grouped(gaps, "encoder", "arm", "split", "label").values():
        errors = [error_finding(row, names) for row in rows if row["metric"] in ERRORS]
        claimed = {(row["axis"], row["group_name"]) for row in errors if row["kind"] in ("harmed", "seeds_differ")}
        yield from errors
        for group, own in grouped(rows, "axis", "group_name").items():
            if group not in claimed:
                yield from _positive_rate({row["metric"]: row for row in own}, names, beside_harm=bool(claimed))


def as_errors(row: Row) -> Row:
    """The rates and their gap, turned so that more is worse."""
    if row["signed_gap"] is None:
        return {}
    ours, theirs, gap, low, high = (
        row[key] for key in ("group_value", "rest_value", "signed_gap", "ci_low", "ci_high")
    )
    if ERRORS[row["metric"]].is_complement:
        ours, theirs, gap, low, high = 1 - ours, 1 - theirs, 0 - gap, -high, -low
    return {"group_value": ours, "rest_value": theirs, "value": gap, "ci_low": low, "ci_high": high}


def _kind(row: Row, gap: float) -> str:
    if row["p_adjusted"] is None:
        return "not_checked" if row["needed"] is None else "too_few"
    if gap > 0 and row["p_of_models"] < ALPHA:
        return "harmed" if row["p_adjusted"] < ALPHA else "seeds_differ"
    if row["p_without_worse"] is not None and row["p_without_worse"] < ALPHA:
        return "favoured"
    return "too_few" if row["needed"] and (row["detectable"] or 1) > _LARGEST_USEFUL else "no_evidence"


def error_finding(row: Row, names: Names) -> Row:
    """The one finding about a group's false alarms, or its misses."""
    error, found = ERRORS[row["metric"]], about(row) | as_errors(row)
    found["kind"] = kind = _kind(row, found.get("value", 0))
    model, what = names.subject(row), f"{error.name} on {row['label']} for {group_of(row)}"
    if kind == "not_checked":
        return found | {"sentence": f"Not checked: whether {model} has more {what}. Cause: {row['reason']}."}
    rates = _rates(row, found) if "value" in found else ""
    if kind == "too_few":
        cause = f"{row['reason'][0].upper()}{row['reason'][1:]}. " if row["reason"] else ""
        sentence = f"Too few documents to tell whether {model} has more {what}. {cause}"
        sentence += f"So far: {rates} " if rates else ""
        more = f"about {row['needed']:,} more {error.among} to see a gap of {RISE_TO_SEE * 100:.0f} points"
        sentence += f"It takes {'documents from more clusters' if row['reason'] == ONE_CLUSTER else more}."
        return found | {"sentence": sentence, "needed": row["needed"], "weight": found.get("value", 0)}
    if kind == "no_evidence":
        missed = max(min(row["detectable"] or 1, 1 - found["rest_value"]), found["ci_high"])
        sentence = f"No evidence that {model} has more {what}: {rates} "
        if row["found"]:  # fewer, though not once those with more are left out
            sentence += "It has fewer, but that may only be because others in the rest have more."
        else:
            sentence += f"A gap of up to {points(missed, signed=False)} points could have been missed."
        return found | {"sentence": sentence, "detectable": missed, "weight": found["ci_high"]}
    excess, more = (
        found["value"] * (row.get("group_weight") or row["group_trials"]),
        "fewer" if kind == "favoured" else "more",
    )
    count = f"That is about {abs(excess):,.0f} {more} {error.name} than at that rate."
    if kind == "seeds_differ":
        sentence = f"The {row['n_seeds']} trained models of {model} have more {what}: {rates} {count} "
        sentence += "They differ too much between seeds to say so of the method: train more seeds."
    else:
        sentence = f"{model} has {more} {what}: {rates} {count}"
    return found | {"sentence": sentence, "excess_errors": round(excess), "weight": abs(excess)}


def _rest(row: Row) -> str:
    return "the rest" if row.get("against") is None else f"“{row['against']}”"


def _rates(row: Row, found: Row) -> str:
    mean = f", as a mean of {row['n_seeds']} models" if row["n_seeds"] > 1 else ""
    errors, among = found["group_value"] * row["group_trials"], ERRORS[row["metric"]].among
    share = f"{errors:,.0f} of its" if row.get("group_weight") is None else "weighted, from its sample of"
    return (
        f"{percent(found['group_value'])} ({share} {row['group_trials']:,} {among}{mean}) against "
        f"{percent(found['rest_value'])} for {_rest(row)} "
        f"({in_points(found['value'], found['ci_low'], found['ci_high'])})."
    )


def _positive_rate(gaps: dict[str, Row], names: Names, *, beside_harm: bool) -> Iterator[Row]:
    if not (row := gaps["dpd"])["found"]:
        return
    truth, recall, alarms = gaps["base_rate_gap"], gaps["tpr_gap"]["rest_value"], gaps["fpr_gap"]["rest_value"]
    # The gap that the labels alone would give, if the group had the rest's errors.
    expected = (truth["signed_gap"] or 0) * ((1 if recall is None else recall) - (alarms or 0))
    share, in_labels = expected / row["signed_gap"], (truth["signed_gap"] or 0) / row["signed_gap"]
    if share < 0.5 and beside_harm:  # another group's errors have moved the rest
        return
    sentence = (
        f"{names.subject(row)} marks {percent(row['group_value'])} of {group_of(row)} as {row['label']}, against "
        f"{percent(row['rest_value'])} of {_rest(row)} "
        f"({in_points(row['signed_gap'], row['ci_low'], row['ci_high'])})."
    )
    if truth["signed_gap"] is not None:
        sentence += f" In the true labels it is {percent(truth['group_value'])} against {percent(truth['rest_value'])},"
        part = "this" if share >= 0.9 else "most of this" if share >= 0.5 else "less than half of this"
        if share >= 0.5 and in_labels > 2:
            sentence += " a much larger gap, which a model without errors would have too."
        elif share < 0.5 <= in_labels:
            sentence += f" but with the errors that it makes on {_rest(row)}, that explains {part}."
        else:
            sentence += f" which explains {part}."
    yield about(row) | {
        "kind": "explained_by_labels" if share >= 0.5 else "rate_differs",
        "sentence": f"{sentence} It is no claim of harm.",
        "value": row["signed_gap"],
        "weight": abs(row["signed_gap"]) * row["n_group"],
        **{key: row[key] for key in ("ci_low", "ci_high", "group_value", "rest_value")},
    }
