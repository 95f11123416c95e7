"""Whether results stay within the limits that a study sets."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import pandas as pd

FILTERS = ["split", "metric", "label", "axis", "group_name", "explainer", "removal", "top_fraction", "rationale_rule"]
KEYS = ["encoder", "arm", *FILTERS]
COLUMNS = [*KEYS, "tested_value", "met", "reason"]


def matching(rows: pd.DataFrame, rule: Mapping[str, Any]) -> pd.DataFrame:
    rows = rows.reindex(columns=list(dict.fromkeys([*KEYS, "reliable", "reason", "term", *rows])))
    rows = rows[rows["term"].isna()]  # a flip rate is meant over all swaps
    for key in FILTERS:
        if (wanted := rule.get(key)) is not None:
            same = (
                rows[key] == wanted
                if key == "top_fraction"
                else rows[key].astype("str").str.casefold() == wanted.casefold()
            )
            rows = rows[same]
    if rule.get("explainer") is None:
        rows = rows[rows["explainer"] != "random"]
    if rule.get("axis") is None and rule.get("group_name") is None:  # faithfulness is meant over all documents
        rows = rows[rows["explainer"].isna() | rows["axis"].isna()]
    return rows[rows["reliable"].astype("boolean").fillna(True)] if rule.get("reliable_only") else rows


def judge(rows: pd.DataFrame, rule: Mapping[str, Any]) -> pd.DataFrame:
    """A row for each matching measure, with the number that was held against the limit.

    `rows` are those of selected models, or for `no_worse_than_reference_by`, of `comparisons`.
    """
    if (rows := matching(rows, rule)).empty:
        return pd.DataFrame(columns=COLUMNS)
    if (allowance := rule.get("no_worse_than_reference_by")) is not None:
        low, high = (rows["ci_low"], rows["ci_high"]) if rule["interval"] else (rows["delta"], rows["delta"])
        loss = high.where(~rows["higher_is_better"].astype(bool), -low)
        return rows.assign(tested_value=loss, met=(loss <= allowance).astype("boolean").where(loss.notna()))[COLUMNS]
    over_seeds = rows.groupby(KEYS, dropna=False, sort=False, as_index=False).agg(
        value=("value", "mean"), low=("ci_low", "min"), high=("ci_high", "max"), reason=("reason", "first")
    )
    low, high = (over_seeds["low"], over_seeds["high"]) if rule["interval"] else (over_seeds["value"],) * 2
    least, most = (
        default if rule.get(key) is None else rule[key] for key, default in (("min", -1e300), ("max", 1e300))
    )
    tested = high.where((low >= least) & (rule.get("max") is not None), low)
    # A value that has no interval cannot show that its whole interval is within the limit.
    met = ((low >= least) & (high <= most)).astype("boolean").where(over_seeds["value"].notna())
    return over_seeds.assign(tested_value=tested, met=met, reason=over_seeds["reason"].where(met.isna()))[COLUMNS]


def outcomes(
    judged: pd.DataFrame, rule: Mapping[str, Any], models: Collection[tuple[str | None, str | None]]
) -> Iterator[tuple[str, str]]:
    """Each subject with "met", or else what is wrong. `models` are the encoders and arms that the rule covers."""
    if rule.get("no_worse_than_reference_by") is None:
        found = "an interval that reaches" if rule["interval"] else "a value of"
    else:
        found = "a loss of up to" if rule["interval"] else "a loss of"
    for row in judged.dropna(subset="met").to_dict("records"):
        yield _subject(*(row[key] for key in KEYS)), "met" if row["met"] else f"{found} {row['tested_value']:.4g}"
    if not models:
        yield "the study", "no row matches"
    # A model with nothing but NULLs has shown nothing, whatever the others show.
    for encoder, arm in models:
        rows = judged[(judged["arm"] == arm) & (judged["encoder"].astype("str").fillna("") == (encoder or ""))]
        if rows.empty:
            yield _subject(encoder, arm), "no row matches"
        for split, of_split in rows.groupby("split"):
            if of_split["met"].isna().all():
                yield _subject(encoder, arm, split), f"only NULLs, as {of_split['reason'].iloc[0]}"


def _subject(encoder: Any, *names: Any) -> str:
    subject = " · ".join(str(name) for name in names if pd.notna(name))
    return f"{subject} on {encoder}" if pd.notna(encoder) else subject
