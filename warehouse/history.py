"""A study's ledger: which metric files were current when, and what made each replace another.

The ledger keeps copies of those small files, so that `gc` can free the artefacts that they came from.
"""

import shutil
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from warehouse import files
from warehouse.home import Home
from warehouse.tables import MODEL, Tables

if TYPE_CHECKING:
    import pandas as pd

Span = dict[str, Any]
"""One metric file, and the period in which it was current."""
Judge = Callable[[Sequence[tuple[Span, Span]]], Sequence["pd.DataFrame"]]
"""Takes pairs of an old span and its replacement, and returns the verdicts on each pair's changes."""
_NAMES = [*MODEL.split(), "reference", "reference_encoder", "encoder_revision"]


def advance(home: Home, manifest: dict[str, Any], run_id: str, tables: Tables, judge: Judge | None = None) -> None:
    """Close the spans that `manifest` no longer holds, and open its new ones. Repeating it changes nothing."""
    study = manifest["study"]
    now = datetime.now(UTC).replace(tzinfo=None).isoformat()
    spans: list[Span] = home.read_record(study, "history").get("spans", [])
    current = {span["identity"]: span for span in _spans_of(home, manifest, tables)}
    encoders = {span["names"]["encoder"] for span in current.values()}
    for span in spans:
        if span["valid_to"] is None and not current.pop(span["identity"], None):
            span["valid_to"] = now
    closed = sorted((span for span in spans if span["valid_to"]), key=lambda span: span["valid_to"], reverse=True)
    pairs = []
    for span in current.values():
        earlier = _predecessor(span, closed, encoders)
        link = {"replaces": earlier["span"], "cause": _cause(earlier, span)} if earlier else {}
        spans.append(span | link | {"span": f"{study}/{len(spans)}", "run_id": run_id, "valid_from": now})
        if earlier:
            pairs.append((earlier, spans[-1]))
    for (_, span), verdicts in zip(pairs, judge(pairs) if judge and pairs else (), strict=False):
        if len(verdicts):
            span["verdicts"] = f"{span['fingerprint']}/verdicts-{files.digest_of([span['span'], now])}.parquet"
            with files.replacing(home.history / span["verdicts"]) as partial:
                verdicts.to_parquet(partial, index=False)
    home.write_record(study, "history", {"spans": spans})


def _spans_of(home: Home, manifest: dict[str, Any], tables: Tables) -> list[Span]:
    spans = []
    for cell in manifest["cells"]:
        for table in (table for table in cell["tables"] if tables[table].keeps_history):
            source, copy = (root / cell["fingerprint"] / f"{table}.parquet" for root in (home.store.root, home.history))
            if not copy.exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                with files.replacing(copy) as partial:
                    shutil.copyfile(source, partial)
            names = {name: cell[name] for name in _NAMES if name in cell} | {"study": manifest["study"]}
            spans.append(
                {
                    "identity": files.digest_of([table, cell["fingerprint"], names]),
                    "table": table,
                    "fingerprint": cell["fingerprint"],
                    "sha256": files.sha256_of(copy),
                    "names": names,
                    "measures": [cell["asset"].rpartition("/")[2], table, cell["arm"], cell["partition_key"]],
                    "origins": cell["origins"],
                    "valid_to": None,
                }
            )
    return spans


def _predecessor(span: Span, closed: list[Span], encoders: set[str]) -> Span | None:
    """The last span with the same measurement: on the same encoder, or on one that has left the study."""
    other_encoders = encoders - {span["names"]["encoder"]}
    for earlier in closed:
        if earlier["measures"] == span["measures"] and earlier["names"]["encoder"] not in other_encoders:
            return earlier
    return None


def _cause(old: Span, new: Span) -> str:
    changed = {name for name, value in new["origins"].items() if old["origins"].get(name) != value}
    causes = {
        "encoder": "encoder" in changed,
        "corpus": {"documents", "files"} <= changed,
        "setting": "settings" in changed or {"documents", "reading"} <= changed,
        "software": "code" in changed,
    }
    return ", ".join(name for name, applies in causes.items() if applies) or "setting"
