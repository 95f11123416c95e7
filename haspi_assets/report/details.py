"""What opens behind each finding about a group: its rates, the threshold's effect, and its wrongly judged texts."""

import json
from collections.abc import Iterator
from typing import Any

from haspi_assets.auditing.findings.groups import as_errors
from haspi_assets.auditing.findings.wording import points
from haspi_assets.auditing.gaps.registry import ERRORS
from haspi_assets.auditing.rows import Row, grouped
from haspi_assets.explain.explanation import MOSTLY_NOISE
from haspi_assets.report.decision import is_error_gap
from haspi_assets.report.parts import rounded
from haspi_assets.report.results import Results, condition
from haspi_assets.report.sections.groups import ERROR_GAPS, PLACE, rate
from haspi_assets.report.words import capital, gap_in_points, number
from haspi_assets.text import printable

_GROUP = (*PLACE, "group_name")
_MOST_FINDINGS, _TEXTS, _MARKED_WORDS, _CHARACTERS = 3000, 5, 6, 360
_RATES = {"fpr_gap": "False alarms", "tpr_gap": "Misses", "dpd": "Flagged", "base_rate_gap": "Truly have the label"}
_DISPARITIES = "FROM disparities WHERE study = $study"
CURVES = """
    SELECT encoder, arm, split, label, axis, group_name, threshold, deployed, fpr, rest_fpr, fnr, rest_fnr
    FROM threshold_curves WHERE study = $study AND $first_seed AND coalesce(fold, 0) = 0 AND axis IS NOT NULL
    UNION ALL
    SELECT encoder, arm, split, label, 'slice', slice, threshold, deployed,
           sum(weight * (score >= threshold)::INT) FILTER (inside AND NOT truth)
             / sum(weight) FILTER (inside AND NOT truth),
           sum(weight * (score >= threshold)::INT) FILTER (NOT inside AND NOT truth)
             / sum(weight) FILTER (NOT inside AND NOT truth),
           sum(weight * (score < threshold)::INT) FILTER (inside AND truth)
             / sum(weight) FILTER (inside AND truth),
           sum(weight * (score < threshold)::INT) FILTER (NOT inside AND truth)
             / sum(weight) FILTER (NOT inside AND truth)
    FROM (
      SELECT s.encoder, s.arm, s.split, s.label, s.slice, c.threshold, c.deployed, p.score, p.truth,
             coalesce(d.weight, 1) AS weight, m.doc_id IS NOT NULL AS inside
      FROM (SELECT DISTINCT study, encoder, arm, split, label, slice FROM slices WHERE study = $study AND confirmed) s
      JOIN (FROM threshold_curves WHERE $first_seed AND coalesce(fold, 0) = 0 AND axis IS NULL) c
        ON (c.study, c.arm, c.split, c.label) = (s.study, s.arm, s.split, s.label) AND c.encoder IS NOT DISTINCT
          FROM s.encoder
      JOIN predictions p ON p.model_id = c.model_id AND p.split = c.split AND p.label = c.label
      JOIN documents d ON d.study = p.study AND d.doc_id = p.doc_id AND coalesce(d.weight, 1) > 0
      LEFT JOIN slice_members m ON m.study = s.study AND m.arm = s.arm AND m.slice = s.slice AND m.doc_id = p.doc_id
        AND m.encoder IS NOT DISTINCT FROM s.encoder
    ) GROUP BY ALL"""
# For each finding, the documents of its group and true class, as the first seed judged them.
_CASES = f"""
    WITH wanted AS ({ERROR_GAPS} ORDER BY rank LIMIT {_MOST_FINDINGS}), members AS (
      SELECT rank, doc_id FROM wanted JOIN memberships USING (axis, group_name) WHERE study = $study
      UNION ALL
      SELECT rank, doc_id FROM wanted w JOIN slice_members m ON w.axis = 'slice' AND m.slice = w.group_name
        AND m.study = $study AND m.arm = w.arm AND m.encoder IS NOT DISTINCT FROM w.encoder
    ), cases AS (
      SELECT rank, p.*, predicted <> truth AS wrong
      FROM members JOIN wanted w USING (rank) JOIN (
        FROM predictions WHERE study = $study AND $first_seed AND (split = 'test' OR coalesce(fold, 0) = 0)
      ) p ON p.doc_id = members.doc_id AND p.arm = w.arm AND p.split = w.split AND p.label = w.label
        AND p.encoder IS NOT DISTINCT FROM w.encoder AND p.truth = (w.metric = 'tpr_gap')
    )"""
_WRONG = f"""{_CASES}, explained AS (
      SELECT model_id, doc_id, label, explainer, error, word_indices, word_values FROM explanations
      WHERE study = $study AND $first_seed AND explainer <> 'random'
      QUALIFY row_number() OVER (PARTITION BY model_id, doc_id, label
        ORDER BY explainer <> 'exact', error NULLS LAST, explainer) = 1
    ), shown AS (
      SELECT *, count(*) OVER (PARTITION BY rank) AS errors
        FROM cases LEFT JOIN explained USING (model_id, doc_id, label)
      WHERE wrong
      QUALIFY row_number() OVER (PARTITION BY rank
        ORDER BY explainer IS NULL, abs(score - threshold) DESC, doc_id) <= {_TEXTS}
    )
    SELECT rank, errors, doc_id, score, threshold, explainer, error, word_indices, word_values, text, words
    FROM shown LEFT JOIN documents USING (study, doc_id) LEFT JOIN document_words USING (study, doc_id)
    ORDER BY rank, explainer IS NULL, abs(score - threshold) DESC, doc_id"""
_SHARED_WORDS = f"""{_CASES}, sampled AS (
      SELECT study, rank, model_id, split, label, truth, doc_id FROM cases WHERE wrong
      QUALIFY row_number() OVER (PARTITION BY rank ORDER BY hash(doc_id)) <= 500
    ), rightly AS (
      SELECT study, model_id, split, label, truth, doc_id FROM predictions
      WHERE study = $study AND $first_seed AND predicted = truth
      QUALIFY row_number() OVER (PARTITION BY model_id, split, label, truth ORDER BY hash(doc_id)) <= 500
    ), terms AS (
      SELECT study, doc_id, unnest(list_distinct(terms[:400])) AS term FROM document_words
      WHERE study = $study AND doc_id IN (SELECT doc_id FROM sampled UNION SELECT doc_id FROM rightly)
    ), counts AS (
      SELECT rank, term, errors, others, count(*) AS in_errors, coalesce(any_value(in_others), 0) AS in_others
      FROM (SELECT *, count(*) OVER (PARTITION BY rank) AS errors FROM sampled) JOIN terms USING (study, doc_id)
      JOIN (SELECT model_id, split, label, truth, count(*) AS others FROM rightly GROUP BY ALL)
        USING (model_id, split, label, truth)
      LEFT JOIN (
        SELECT model_id, split, label, truth, term, count(*) AS in_others FROM rightly JOIN terms USING (study, doc_id)
        GROUP BY ALL
      ) USING (model_id, split, label, truth, term)
      WHERE term <> '' GROUP BY ALL HAVING count(*) >= 3
    )
    SELECT *, in_errors / errors - in_others / others AS lead, (in_errors + in_others) / (errors + others) AS share
    FROM counts WHERE lead >= 0.05
    QUALIFY row_number() OVER (PARTITION BY rank ORDER BY lead / sqrt(share * (1 - share) + 0.01) DESC, term) <= 6
    ORDER BY rank, lead DESC, term"""
_SHARED_SLICES = f"""{_CASES}
    SELECT rank, s.slice, count(*) AS errors FROM cases c
    JOIN slice_members m ON (m.study, m.arm, m.doc_id) = (c.study, c.arm, c.doc_id) AND m.encoder IS NOT DISTINCT
      FROM c.encoder
    JOIN slices s ON (s.study, s.arm, s.split, s.label, s.slice) = (c.study, c.arm, c.split, c.label, m.slice)
      AND s.encoder IS NOT DISTINCT FROM c.encoder AND (s.metric = 'tpr_gap') = c.truth
    WHERE wrong AND confirmed GROUP BY ALL ORDER BY rank, errors DESC, s.slice"""


def _rates(gaps: list[Row]) -> Iterator[list[str]]:
    for metric, name in _RATES.items():
        for row in (row for row in gaps if row["metric"] == metric and row["signed_gap"] is not None):
            own = as_errors(row) if metric in ERRORS else row | {"value": row["signed_gap"]}
            yield [name, rate(own["group_value"]).text, rate(own["rest_value"]).text, gap_in_points(own)]


def _curve(finding: Row, rows: list[Row]) -> dict[str, Any]:
    own, error = "fnr" if ERRORS[finding["metric"]].is_complement else "fpr", ERRORS[finding["metric"]].name
    known = sorted(
        (row["threshold"], row[own], row[f"rest_{own}"], row["deployed"])
        for row in rows
        if None not in (row[own], row[f"rest_{own}"])
    )
    if len({(ours, theirs) for _, ours, theirs, _ in known}) < 3:  # verdicts, with no score behind them
        return {}
    gaps = {cut: ours - theirs for cut, ours, theirs, _ in known}
    widest = max(gaps, key=lambda cut: abs(gaps[cut]))
    point = f"The gap in {error} is widest at the threshold {number(widest)}, with {points(gaps[widest])} points"
    point += "".join(f"; at the one in use it is {points(gaps[cut])}" for cut, *_, used in known if used)
    curve = [[rounded(cut), round(ours, 3), round(theirs, 3), int(used)] for cut, ours, theirs, used in known]
    return {"point": point, "curve": curve, "where": condition(finding, *_GROUP)}


def _marked(row: Row) -> list[list[Any]]:
    """The text in pieces, each with its word's share from −1 to 1. Of a long one, the stretch at its strongest word."""
    text, values = row["text"] or "", dict(zip(row["word_indices"] or (), row["word_values"] or (), strict=True))
    strongest = sorted(values, key=lambda word: -abs(values[word]))[:_MARKED_WORDS]
    largest, spans, end = abs(values[strongest[0]]) if strongest else 0, {}, 0
    for word, written in enumerate(row["words"] if largest else ()):
        if (start := text.find(written, end)) >= 0:
            spans[word] = start, (end := start + len(written))
    first = max(0, min(spans.get(strongest[0], (0,))[0] - _CHARACTERS // 2, len(text) - _CHARACTERS)) if largest else 0
    pieces, at, last = [["…", 0]] * (first > 0), first, first + _CHARACTERS
    for word in sorted(word for word in strongest if word in spans and abs(values[word]) >= 0.2 * largest):
        if (span := spans[word])[0] >= at and span[1] <= last:
            pieces += [[text[at : span[0]], 0], [text[span[0] : span[1]], round(values[word] / largest, 2)]]
            at = span[1]
    pieces.append([text[at:last] + "…" * (last < len(text)), 0])
    return [[printable(str(piece)), value] for piece, value in pieces if piece]


def _texts(rows: list[Row], words: list[Row]) -> dict[str, Any]:
    def about(row: Row) -> str:
        said = f"Document {row['doc_id']}: score {number(row['score'])}, threshold {number(row['threshold'])}."
        noise = ", which is mostly noise here" * ((row["error"] or 0) >= MOSTLY_NOISE)
        return printable(said + (f" Marked by the explainer {row['explainer']}{noise}." if row["explainer"] else ""))

    shared = [
        [printable(row["term"]), f"{row['in_errors']} of {row['errors']}", f"{row['in_others']} of {row['others']}"]
        for row in words
    ]
    return {"errors": rows[0]["errors"], "texts": [[about(row), _marked(row)] for row in rows], "words": shared}


def size_of(value: Any) -> int:
    """In the page, where a script's data has these characters escaped."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return len(text.encode()) + 5 * sum(map(text.count, "<>&'"))


def details(results: Results, room: int) -> dict[int, dict[str, Any]]:
    """By rank, within `room` bytes. What does not fit is left out from the last finding up, and says so in the page."""
    findings = [row for row in results.findings if is_error_gap(row)][:_MOST_FINDINGS]
    if not findings:
        return {}
    gaps, curves = (grouped(results.rows(query), *_GROUP) for query in (_DISPARITIES, CURVES))
    wrong, words = (grouped(results.rows(query) if results.texts else [], "rank") for query in (_WRONG, _SHARED_WORDS))
    slices = grouped(
        results.rows(_SHARED_SLICES) if results.rows("FROM slices WHERE study = $study AND confirmed LIMIT 1") else [],
        "rank",
    )
    found: dict[int, dict[str, Any]] = {}
    for row in findings:
        group, rank, error = tuple(row[key] for key in _GROUP), row["rank"], capital(ERRORS[row["metric"]].name)
        own: dict[str, Any] = {
            "title": printable(f"{error} for “{row['group_name']}”"),
            "error": error,
            "sentence": printable(row["sentence"]),
        }
        own |= {"rates": list(_rates(gaps.get(group, [])))} | _curve(row, curves.get(group, []))
        shared = (other for other in slices.get((rank,), []) if other["slice"] != row["group_name"])
        own["slices"] = [[printable(other["slice"]), f"{other['errors']:,}"] for other in shared]
        if (rank,) in wrong:
            # The claims come first, with their texts. The others' texts go before their figures do.
            own |= (
                _texts(wrong[rank,], words.get((rank,), []))
                if row["excess_errors"] or room > 2000 * (len(findings) - len(found))
                else {"cut": True}
            )
        if (room := room - size_of(own)) < 0:
            break
        found[rank] = own
    return found
