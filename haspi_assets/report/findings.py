"""A study's findings in plain sentences."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from haspi_assets.report.results import Results

_NAMED = 3
_GAP_NAMES = {
    "dpd": "gap in positive rate",
    "fpr_gap": "gap in false alarms",
    "tpr_gap": "gap in recall",
    "eod": "larger error gap (EOD)",
    "mean_dpd": "mean gap in positive rate",
}
_VERDICTS = {"improved": "better", "worsened": "worse", "equivalent": "no real change", "inconclusive": "inconclusive"}
Row = dict[Hashable, Any]


@dataclass(frozen=True)
class Finding:
    lead: str
    details: list[str]


def _listed(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")


def _group(row: Row) -> str:
    return f"“{row['group_name']}” ({row['axis']})" if pd.notna(row["group_name"]) else f"the axis {row['axis']}"


def _groups(rows: pd.DataFrame) -> list[str]:
    return list(dict.fromkeys(map(_group, rows.to_dict("records"))))


def _span(row: Row, value: str) -> str:
    return f"{row[value]:+.3f}, 95% interval {row['ci_low']:+.3f} to {row['ci_high']:+.3f}".replace("-", "−")


def _on(split: Hashable) -> str:
    return "" if split == "test" else f" On {split}:"


def _disparity(model: str, split: Hashable, rows: pd.DataFrame) -> Finding:
    keys = ["label", "axis", "group_name"]
    truth = rows[rows["metric"] == "base_rate_gap"].set_index(keys)
    rows = rows[rows["metric"] != "base_rate_gap"]
    tested, found = rows.dropna(subset="p_adjusted"), rows[rows["found"]]
    clearest = found.assign(size=-found["signed_gap"].abs(), later=found["metric"] != "dpd").sort_values(
        ["later", "size"]
    )
    details = []
    for row in clearest.drop_duplicates(keys).head(_NAMED).to_dict("records"):
        true = truth.loc[tuple(row[key] for key in keys)]
        which = {"dpd": "documents", "tpr_gap": "truly positive documents", "fpr_gap": "truly negative documents"}
        details.append(
            f"Disparity for {_group(row)}: it marks {row['group_value']:.0%} of the group's {which[row['metric']]} as "
            f"{row['label']}, against {row['rest_value']:.0%} of the rest's ({_span(row, 'signed_gap')}). In the true "
            f"labels, {true['group_value']:.0%} of the group and {true['rest_value']:.0%} of the rest are positive."
        )
    unequal = _groups(clearest)
    if others := [name for name in unequal if not any(name in detail for detail in details)]:
        details.append(f"It also treats these unequally: {_listed(others)}.")
    quiet = tested[[_group(row) not in unequal for row in tested.to_dict("records")]]
    if len(quiet):
        limit = quiet.loc[quiet["metric"] == "dpd", "detectable"].max()
        details.append(
            f"No finding for {_listed(_groups(quiet))}. "
            f"A gap in positive rate below {limit:.2f} could have been missed."
        )
    if untested := [name for name in _groups(rows) if name not in _groups(tested)]:
        details.append(f"Not tested, for too few documents or no usable verdicts: {_listed(untested)}.")
    count = len(_groups(tested))
    lead = (
        f"treats {len(unequal)} of {count} tested groups unequally"
        if unequal
        else "shows no disparity in the tested groups"
    )
    return Finding(f"{_on(split)} {model} {lead if count else 'could not be tested on any group'}.".strip(), details)


def _faithfulness(rows: pd.DataFrame) -> Iterator[str]:
    for row in rows.dropna(subset="sufficiency").to_dict("records"):
        wins = (
            row["sufficiency"] < row["random_sufficiency"],
            row["comprehensiveness"] > row["random_comprehensiveness"],
        )
        outcome = {
            (True, True): "beats a random ranking on both sufficiency and comprehensiveness",
            (True, False): "beats a random ranking on sufficiency only",
            (False, True): "beats a random ranking on comprehensiveness only",
            (False, False): "does no better than a random ranking",
        }[wins]
        yield f"{row['explainer']} {outcome}, on average."


def _what_remains(change: Row, disparities: pd.DataFrame) -> str:
    keys = ["label", "axis", "group_name"]
    rows = disparities[(disparities[keys] == [change[key] for key in keys]).all(axis=1)]
    rows = rows[rows["metric"] != "base_rate_gap"].dropna(subset="signed_gap")
    narrowed = rows[rows["metric"].isin(["tpr_gap", "fpr_gap"] if change["metric"] == "eod" else [change["metric"]])]
    left = max(narrowed.to_dict("records"), key=lambda row: abs(row["signed_gap"]))
    if left["found"]:
        return f"A disparity remains ({_span(left, 'signed_gap')})."
    if rows["found"].any():
        return f"A disparity remains as a {_GAP_NAMES[rows.loc[rows['found'], 'metric'].iloc[0]]}."
    if abs(left["signed_gap"]) < change["margin"]:
        return f"The disparity is removed, as far as the data can tell: what is left is {_span(left, 'signed_gap')}."
    return f"The data cannot tell whether a disparity remains ({_span(left, 'signed_gap')})."


def _fairness_changes(rows: pd.DataFrame, remaining: pd.DataFrame) -> Iterator[str]:
    for verdict, verb in (("improved", "narrows"), ("worsened", "widens")):
        own = rows[rows["verdict"] == verdict]
        own = own.assign(size=-own["delta"].abs(), later=own["metric"].map(list(_GAP_NAMES).index)).sort_values(
            ["later", "size"]
        )
        own = own[own["metric"] != "mean_dpd"].drop_duplicates(["axis", "group_name"])
        for row in own.head(_NAMED).to_dict("records"):
            ending = _what_remains(row, remaining) if verdict == "improved" else ""
            change = f"It {verb} the {_GAP_NAMES[row['metric']]} on {row['label']} for {_group(row)}"
            yield f"{change}: {_span(row, 'delta')}. {ending}".strip()
        if len(own) > _NAMED:
            yield f"It also {verb} a gap for {_listed(_groups(own.iloc[_NAMED:]))}."
    for row in rows[rows["metric"] == "mean_dpd"].to_dict("records"):
        reaches = "reaches" if row["meets_mark"] else "falls short of"
        mark = f"The estimate {reaches} the mark of −{row['mark']:g}."
        yield f"Mean gap over {row['axis']}: {_VERDICTS[row['verdict']]} ({_span(row, 'delta')}). {mark}"


def _performance_changes(rows: pd.DataFrame) -> Iterator[str]:
    names = {"macro_f1": "F1"} | ({"auroc": "AUROC"} if rows["label"].nunique() == 1 else {})
    for metric, name in names.items():
        for row in rows[rows["metric"] == metric].to_dict("records"):
            is_news = row["non_inferior"] and row["verdict"] != "improved"
            safe = f" A loss of {row['margin']:g} or more is ruled out." if is_news else ""
            yield f"Performance, {name}: {_VERDICTS[row['verdict']]} ({_span(row, 'delta')}).{safe}"


def _faithfulness_changes(rows: pd.DataFrame, ours: pd.DataFrame, theirs: pd.DataFrame) -> Iterator[str]:
    """`ours` and `theirs` are the two models' faithfulness, which has a random ranking's too."""
    areas = rows[rows["metric"].str.startswith("aopc") & (rows["removal"] == "delete")]
    for row in areas[areas["explainer"] == next(iter(areas["explainer"]), None)].to_dict("records"):
        name = row["metric"].removeprefix("aopc_")
        sentence = f"Faithfulness, {name} of {row['explainer']}: {_VERDICTS[row['verdict']]} ({_span(row, 'delta')})."
        chance = ours[f"random_{name}"].mean() - theirs[f"random_{name}"].mean()
        if row["verdict"] in ("improved", "worsened") and chance / row["delta"] > 0.5:
            moved = f"{chance:+.3f}".replace("-", "−")
            sentence += (
                f" A random ranking's moves by {moved}, so this says more of the model than of its explanations."
            )
        yield sentence


def _comparison(model: Hashable, against: Hashable, split: Hashable, rows: pd.DataFrame, results: Results) -> Finding:
    def of(table: str, name: Hashable) -> pd.DataFrame:
        return results.tables[table].loc[lambda found: (found["model"] == name) & (found["split"] == split)]

    gaps = rows[rows["metric"].isin(_GAP_NAMES)]
    better, worse = ((gaps["verdict"] == verdict).any() for verdict in ("improved", "worsened"))
    tested = gaps.dropna(subset="p_adjusted")
    if better or worse:
        mixed = "narrows some gaps and widens others, against"
        relation = mixed if better and worse else "is fairer than" if better else "is less fair than"
    elif len(tested) and (tested["verdict"] == "equivalent").all():
        relation = "is as fair as"
    else:
        relation = "is not shown to be fairer or less fair than" if len(gaps) else "is compared with"
    f1 = next(iter(rows.loc[rows["metric"] == "macro_f1", "verdict"]), "")
    effect = {"improved": ", with a higher F1", "worsened": ", with a lower F1"}.get(f1, "")
    details = [
        *_fairness_changes(gaps, of("disparities", model)),
        *_performance_changes(rows),
        *_faithfulness_changes(rows, of("faithfulness", model), of("faithfulness", against)),
    ]
    if len(tested) and not (better or worse):
        details.append(f"The data could have shown a change in a gap of about {tested['detectable'].median():.2f}.")
    return Finding(f"{_on(split)} {model} {relation} {against}{effect}.".strip(), details)


def _moves_a_gap(rows: pd.DataFrame) -> bool:
    return bool((rows["metric"].isin(_GAP_NAMES) & rows["verdict"].isin(["improved", "worsened"])).any())


def findings(results: Results) -> list[Finding]:
    tables, found = results.tables, []
    if len(requirements := tables["requirements"]):
        broken = requirements.loc[~requirements["passed"], "detail"].tolist()
        found.append(Finding(f"Requirements: {len(requirements) - len(broken)} of {len(requirements)} hold.", broken))
    disparities = tables["disparities"]
    for split, rows in disparities[disparities["model"] == results.reference].groupby("split", sort=False):
        found.append(_disparity(results.reference, split, rows))
    if disparities.empty:
        found.append(Finding("Fairness was not measured: the study has no groups.", []))
    own = tables["faithfulness"].loc[lambda rows: (rows["model"] == results.reference) & (rows["split"] == "test")]
    if sentences := list(_faithfulness(own)):
        found.append(Finding(f"Can the explanations of {results.reference} be trusted?", sentences))
    compared = tables["comparisons"].groupby(["model", "against", "split"], sort=False)
    for (model, against, split), rows in sorted(compared, key=lambda item: not _moves_a_gap(item[1])):
        found.append(_comparison(model, against, split, rows.dropna(subset="delta"), results))
    return found
