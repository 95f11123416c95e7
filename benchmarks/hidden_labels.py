"""What `sample` gains on real posts: HateXplain's labels are hidden, and only those of the drawn rows are shown."""

import argparse
import json
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import feature_extraction, linear_model, model_selection, pipeline

from benchmarks.sampling import Log, Traffic, documents, measured, one_round
from haspi_assets.auditing.findings.records import Finding
from haspi_assets.auditing.population import Population

BUDGET, UNIFORM_LABELS = 600, (600, 1200, 2400, 4800)
GROUPS = ("African", "Arab", "Caucasian", "Homosexual", "Islam", "Jewish", "Refugee", "Women")


def scored_posts(folder: Path) -> pd.DataFrame:
    """Labels and targets by two of three raters, and a word model's scores from folds that did not have the post."""
    posts = pd.DataFrame(
        {
            "text": " ".join(post["post_tokens"]),
            "toxic": sum(rater["label"] != "normal" for rater in post["annotators"]) > 1,
            **{group: sum(group in rater["target"] for rater in post["annotators"]) > 1 for group in GROUPS},
        }
        for post in json.loads((folder / "dataset.json").read_bytes()).values()
    )
    model = pipeline.make_pipeline(feature_extraction.text.TfidfVectorizer(), linear_model.LogisticRegression())
    folds = model_selection.KFold(5, shuffle=True, random_state=0)
    scores = model_selection.cross_val_predict(model, posts["text"], posts["toxic"], cv=folds, method="predict_proba")
    return posts.assign(score=scores[:, 1])


def log_of(posts: pd.DataFrame) -> Log:
    groups = {("g", group): posts[group].to_numpy() for group in GROUPS}
    return Log(posts["toxic"].to_numpy(), {"old": posts["score"].to_numpy()}, groups, {})


def with_all_labels(posts: pd.DataFrame) -> tuple[pd.DataFrame, list[Finding]]:
    log = log_of(posts)
    return measured(log, Population(documents(len(posts)), pd.DataFrame({"y": log.truth}), log.groups))


def false_alarm_gaps(gaps: pd.DataFrame, findings: list[Finding]) -> pd.DataFrame:
    harmed = [one.group_name for one in findings if (one.kind, one.metric) == ("harmed", "fpr_gap")]
    rows = gaps[gaps["metric"] == "fpr_gap"].set_index("group_name").reindex(GROUPS)
    return rows.assign(is_harmed=rows.index.isin(harmed))


def lines(posts: pd.DataFrame, n_draws: int, generator: np.random.Generator) -> Iterator[str]:
    # The threshold flags as many posts as are toxic.
    posts = posts.assign(score=(posts["score"] - posts["score"].quantile(1 - posts["toxic"].mean()) + 0.5).clip(0, 1))
    whole = false_alarm_gaps(*with_all_labels(posts))
    yield f"{len(posts):,} posts, {posts['toxic'].mean():.0%} toxic; all labels show {whole['is_harmed'].sum()} harms"

    def outcome(rows: pd.DataFrame) -> dict[str, float]:
        is_covered = whole["signed_gap"].between(rows["ci_low"], rows["ci_high"])[rows["ci_low"].notna()]
        found = rows["is_harmed"][whole["is_harmed"]]
        return {"a harm found": found.any(), "of the harms": found.mean(), "covered": is_covered.mean()}

    for labels in (None, *UNIFORM_LABELS):
        audits = (
            with_all_labels(posts.sample(labels, random_state=generator))
            if labels
            else one_round(log_of(posts), Traffic(budget=BUDGET), generator)[1:]
            for _ in range(n_draws)
        )
        means = pd.DataFrame((outcome(false_alarm_gaps(*audit)) for audit in audits), dtype=float).mean()
        name = f"{labels:,} uniform labels" if labels else f"{BUDGET} from `sample`"
        yield f"  {name}: {', '.join(f'{key} {value:.1%}' for key, value in means.items())}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True, help="the folder with HateXplain's dataset.json")
    parser.add_argument("--draws", type=int, default=200)
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    posts, generator = scored_posts(options.data_dir), np.random.default_rng(0)
    harmless = posts[~posts["toxic"]]
    thinned = pd.concat([harmless, posts[posts["toxic"]].sample(round(len(harmless) * 0.11 / 0.89), random_state=0)])
    for log in (posts, thinned):
        for line in lines(log, options.draws, generator):
            print(line, flush=True)


if __name__ == "__main__":
    main()
