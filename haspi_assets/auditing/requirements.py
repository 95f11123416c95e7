"""Whether results stay within the limits that a study sets. What cannot be checked breaks the requirement."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import pandas as pd

from haspi_assets.auditing.findings.groups import error_finding
from haspi_assets.auditing.findings.slices import AXIS
from haspi_assets.auditing.findings.wording import Names
from haspi_assets.auditing.gaps.registry import AUC_MEANS, ERRORS, GAPS, SUMMARIES, parts_of
from haspi_assets.auditing.rows import Row, grouped, records

FILTERS = ["split", "label", "axis", "group_name", "explainer", "removal", "top_fraction", "rationale_rule"]
KEYS = ["encoder", "arm", "metric", *FILTERS]
COLUMNS = dict.fromkeys([*KEYS, "reason"], "str") | {"top_fraction": "float", "tested_value": "float", "met": "boolean"}
_SUMMED_UP = {name: summary.part for name, summary in SUMMARIES.items()} | AUC_MEANS
_SUMMED_UP |= {"macro_f1": "f1", "micro_f1": "f1", "macro_auroc": "auroc"}


@dataclass(frozen=True)
class Rule:
    where: Mapping[str, Any]
    """Values for some of FILTERS."""
    metric: str | None = None
    no_finding: str | None = None
    least: float | None = None
    most: float | None = None
    allowance: float | None = None
    """Of loss against the reference."""
    interval: bool = False
    reliable_only: bool = False
    skip_missing: bool = False


def judge(
    table: pd.DataFrame,
    rule: Rule,
    models: Collection[tuple[str | None, str]],
    axes: Collection[tuple[str, str]] = (),
    splits: Collection[str] = (),
) -> pd.DataFrame:
    """Rows of the table `requirements`. `met` is null only in a row that the rule skips.

    `table` has the selected models' rows of the table that the rule reads. `models` are the encoders and arms that
    it covers, and `axes` the splits and axes that should have groups. Of `splits`, one without rows
    is named.
    """
    rows = [row for row in records(table) if _matches(row, rule)]
    judged = list(_findings(rows, rule) if rule.no_finding else _limits(rows, rule))
    for encoder, arm in models:
        model = {"encoder": encoder, "arm": arm}
        own = [row for row in judged if (row["encoder"], row["arm"]) == (encoder, arm)]
        if not own:
            judged.append(_missing(model, "no row matches", rule))
        for split, axis in axes if own and rule.where.get("group_name") is None else ():
            place = model | {"split": split, "axis": axis}
            if _matches(dict(rule.where) | place, rule) and not _has(table, place):
                judged.append(_missing(place, "no document is in a group of this axis", rule))
        for split in splits if own and rule.where.get("split") is None else ():
            if not any((row.get("arm"), row.get("split")) == (arm, split) for row in judged):
                judged.append(_absent(table, model | {"split": split}, rule))
        for (split,), of_split in grouped(own, "split").items():
            if all(row["met"] is None for row in of_split):
                judged.append(model | {"split": split, "met": False, "reason": "every row was skipped"})
    if all(row["met"] is None for row in judged):
        judged.append({"met": False, "reason": "no row matches, so nothing was checked"})
    return _frame(judged)


def with_slices(gaps: pd.DataFrame, slices: pd.DataFrame, searches: pd.DataFrame) -> pd.DataFrame:
    """What `no_finding: harmed` reads: a confirmed slice breaks it too, and so does a search that could not be made."""
    if searches.empty:
        return gaps
    confirmed = slices[slices["confirmed"].astype(bool)].assign(axis=AXIS, group_name=lambda rows: rows["slice"])
    return pd.concat([gaps, confirmed, searches.assign(axis=AXIS, reliable=False)], ignore_index=True)


def unchecked(reason: str) -> pd.DataFrame:
    return _frame([{"met": False, "reason": reason}])


def _frame(rows: list[Row]) -> pd.DataFrame:
    return pd.DataFrame({name: pd.array([row.get(name) for row in rows], kind) for name, kind in COLUMNS.items()})


def _absent(table: pd.DataFrame, place: Row, rule: Rule) -> Row:
    """A split that has the axis should have the group too. One without it has nothing to check."""
    axes = {axis.casefold() for axis in table.loc[table["split"] == place["split"], "axis"].dropna()}
    if rule.where.get("group_name") is not None and rule.where.get("axis", "").casefold() in axes:
        return _missing(place | dict(rule.where), "the group has no documents in this split", rule)
    return _skipped(place, "this split has no such groups")


def _has(table: pd.DataFrame, place: Row) -> bool:
    return bool(((table["split"] == place["split"]) & (table["axis"] == place["axis"])).any())


def _matches(row: Row, rule: Rule) -> bool:
    where = rule.where
    if row.get("term") is not None:  # a flip rate is meant over all swaps
        return False
    if row.get("explainer") == "random" and where.get("explainer") is None:
        return False
    if row.get("explainer") and row.get("axis") and where.get("axis") is None and where.get("group_name") is None:
        return False  # faithfulness is meant over all documents
    return all(
        wanted is None or str(row.get(key)).casefold() == str(wanted).casefold() for key, wanted in where.items()
    )


def _place(row: Row) -> Row:
    return {key: row.get(key) for key in KEYS}


def _skipped(row: Row, reason: str) -> Row:
    return _place(row) | {"met": None, "reason": reason}


def _missing(row: Row, reason: str, rule: Rule) -> Row:
    return _place(row) | {"met": None if rule.skip_missing else False, "reason": reason}


def _is_small(rows: list[Row]) -> bool:
    return not any(row.get("reliable") is not False for row in rows)


def _limits(rows: list[Row], rule: Rule) -> Iterator[Row]:
    measures = grouped(rows, *KEYS)
    own = [seeds for seeds in measures.values() if seeds[0]["metric"] == rule.metric]
    for seeds in own:
        if rule.reliable_only and _is_small(seeds):
            yield _skipped(seeds[0], "too few documents to be reliable")
        else:
            yield _limit(seeds, rule, measures)
    # A summary leaves out the parts that have no value, so it cannot vouch for them.
    for seeds in measures.values() if own else ():
        if seeds[0]["metric"] == _SUMMED_UP.get(str(rule.metric)):
            is_empty = seeds[0].get("n_group") == 0 and not rule.reliable_only
            if beyond := _surely_beyond(seeds, rule):
                yield beyond
            elif seeds[0].get("group_name") is not None and _is_small(seeds) and not is_empty:
                known = _unknown(seeds, rule, measures) if seeds[0].get("value", 0) is None else {}
                is_beyond = known.get("tested_value") is not None and not rule.reliable_only
                yield known if is_beyond else _skipped(seeds[0], f"too few documents to count in {rule.metric}")
            elif any(_value(row, rule) is None for row in seeds):
                yield _unknown(seeds, rule, measures)


def _surely_beyond(seeds: list[Row], rule: Rule) -> Row | None:
    """A group that is too small to count in the worst gap, though its whole interval is above the limit."""
    is_worst = rule.metric in SUMMARIES and SUMMARIES[str(rule.metric)].kind == "worst"
    if not is_worst or rule.most is None or rule.reliable_only or not _is_small(seeds):
        return None
    if (low := fmean(row["ci_low"] or 0 for row in seeds)) <= rule.most:
        return None
    return _place(seeds[0]) | {"tested_value": low, "met": False, "reason": f"a small group, but at least {low:.4g}"}


def _value(row: Row, rule: Rule) -> Any:
    return row["value" if rule.allowance is None else "delta"]


def _tested(seeds: list[Row], rule: Rule) -> tuple[float | None, bool]:
    """The number to hold against the limit, and whether it keeps it."""
    if rule.interval and any(row["ci_low"] is None for row in seeds):
        return None, False
    mean = fmean(_value(row, rule) for row in seeds)
    low = min(row["ci_low"] for row in seeds) if rule.interval else mean
    high = max(row["ci_high"] for row in seeds) if rule.interval else mean
    if rule.allowance is not None:
        loss = -low if seeds[0]["higher_is_better"] else high
        return loss, loss <= rule.allowance + 1e-12
    if rule.least is not None and (low < rule.least - 1e-12 or rule.most is None):
        return low, low >= rule.least - 1e-12
    return high, rule.most is None or high <= rule.most + 1e-12


def _limit(seeds: list[Row], rule: Rule, measures: Mapping[tuple[Any, ...], list[Row]]) -> Row:
    known = [row for row in seeds if _value(row, rule) is not None]
    tested, met = _tested(known, rule) if known else (None, True)
    if met and len(known) < len(seeds):
        return _unknown(seeds, rule, measures)
    if tested is None:
        return _missing(seeds[0], "it has no interval", rule)
    found = {(False, False): "a value of", (False, True): "an interval that reaches", (True, False): "a loss of"}
    words = found.get((rule.allowance is not None, rule.interval), "a loss of up to")
    return _place(seeds[0]) | {"tested_value": tested, "met": met, "reason": None if met else f"{words} {tested:.4g}"}


def _unknown(seeds: list[Row], rule: Rule, measures: Mapping[tuple[Any, ...], list[Row]]) -> Row:
    lacking = [row for row in seeds if _value(row, rule) is None]
    some = f" for {len(lacking)} of {len(seeds)} models" if len(lacking) < len(seeds) else ""
    reason, metric = f"cannot be computed{some} ({lacking[0]['reason']})", seeds[0]["metric"]
    if metric in GAPS and len(GAPS[metric].rates) > 1 and rule.most is not None:
        for part in parts_of(metric):
            half = measures.get(tuple((_place(seeds[0]) | {"metric": part}).values()), [])
            if (values := [row["value"] for row in half if row["value"] is not None]) and fmean(values) > rule.most:
                reason += f", but its {part} alone makes it at least {fmean(values):.4g}"
                return _place(seeds[0]) | {"tested_value": fmean(values), "met": False, "reason": reason}
    if metric in GAPS and GAPS[metric].is_ratio and rule.most is not None:
        rates = measures.get(tuple((_place(seeds[0]) | {"metric": parts_of(metric)[0]}).values()), [])
        if any(row["group_value"] and row["rest_value"] == 0 for row in rates):
            return _place(seeds[0]) | {"met": False, "reason": f"{reason}, but the group has some, so it is infinite"}
    return _missing(seeds[0], reason, rule)


def _findings(rows: list[Row], rule: Rule) -> Iterator[Row]:
    for row in rows:
        if rule.no_finding == "worsened":
            found = "worsened" in (row["verdict"], row["models_verdict"])
            value, untested = row["delta"], row["reason"] if row["p_adjusted"] is None else None
        elif row.get("candidates") is not None:  # a search for slices
            found, value, untested = False, None, row["reason"]
        elif row.get("slice") is not None:
            found, value, untested = True, row["slice_value"] - row["rest_value"], None
        elif row["metric"] in ERRORS:
            kind, value = (finding := error_finding(row, Names([])))["kind"], finding.get("value")
            found = kind == rule.no_finding or (kind, rule.no_finding) == ("seeds_differ", "harmed")
            untested = (row["reason"] or "too few documents") if kind in ("too_few", "not_checked") else None
        else:
            continue
        if found:
            reason = f"{rule.no_finding}, by {abs(value):.4g}"
            yield _place(row) | {"tested_value": value, "met": False, "reason": reason}
        elif untested and rule.reliable_only and not row["reliable"]:
            yield _skipped(row, "too few documents to be reliable")
        elif untested:
            yield _missing(row, f"cannot be tested ({untested})", rule)
        else:
            yield _place(row) | {"tested_value": value, "met": True}
