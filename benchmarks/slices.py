"""The search for slices on real tweets (Davidson et al. 2017), with simulated labels and verdicts."""

import argparse
import resource
import time
from pathlib import Path

import numpy as np
import pandas as pd

from haspi_assets import audit
from haspi_assets.encoding.words import split_words, term_of

TWEETS = Path(__file__).parents[2] / "shared" / "data" / "ordinary-files" / "davidson.csv"


def simulated(texts: pd.Series, draw: np.random.Generator, planted: np.ndarray | bool = False) -> pd.DataFrame:
    """Simulate 30% positives, 20% misses and 10% false alarms (30% where planted). `g` and `age` are noise."""
    truth = draw.random(len(texts)) < 0.3
    flagged = draw.random(len(texts)) < np.where(truth, 0.8, np.where(planted, 0.3, 0.1))
    noise = {"g": draw.choice(list("abcde"), len(texts)), "age": draw.integers(18, 80, len(texts))}
    return pd.DataFrame({"text": texts.to_numpy(), "y": truth, "p": flagged, **noise})


def searched(frame: pd.DataFrame) -> object:
    return audit(frame, truth="y", predicted="p", groups=["g"], text="text", keep=["age"], slices=True)


def false_claims(tweets: pd.Series, audits: int, size: int, seed: int) -> tuple[float, float]:
    """The share of audits with a confirmed slice, and with any claim about a slice or a listed group."""
    draw = np.random.default_rng(seed)
    results = (searched(simulated(tweets.sample(size, random_state=draw), draw)) for _ in range(audits))
    claims = [
        (result.slices["confirmed"].any(), result.findings["kind"].isin(["harmed", "favoured"]).any())
        for result in results
    ]
    return tuple(np.mean(claims, axis=0))


def power(tweets: pd.Series, audits: int, size: int, seed: int) -> float:
    """The share of audits with a confirmed slice whose Jaccard overlap with the planted documents is over a half."""
    draw = np.random.default_rng(seed)
    terms = tweets.map(lambda text: {term_of(word) for word in split_words(text)})
    shares = terms.explode().value_counts() / len(terms)
    words = shares[shares.between(0.055, 0.065) & (shares.index != "")].index
    found = []
    for _ in range(audits):
        texts = tweets.sample(size, random_state=draw)
        word = draw.choice(words)
        planted = np.array([word in text_terms for text_terms in terms[texts.index]])
        planted_ids = set(map(str, np.flatnonzero(planted) + 1))
        result = searched(simulated(texts, draw, planted))
        confirmed = result.slices.query("confirmed and metric == 'fpr_gap'")["slice"]
        members = result.slice_members
        slices = (set(members.loc[members["slice"] == name, "doc_id"]) for name in confirmed)
        found.append(any(2 * len(ids & planted_ids) > len(ids | planted_ids) for ids in slices))
    return float(np.mean(found))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--audits", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--tweets", type=Path, default=TWEETS)
    options = parser.parse_args()
    if not options.tweets.is_file():
        raise SystemExit(f"There is no file {options.tweets}. Name davidson.csv with --tweets.")
    tweets = pd.read_csv(options.tweets)["tweet"]
    draw = np.random.default_rng(0)
    # Each text is two tweets, so that 100,000 differ.
    many = pd.Series(draw.choice(tweets, 100_000) + " " + draw.choice(tweets, 100_000))
    start = time.process_time()
    searched(simulated(many, draw, many.str.contains(" you ").to_numpy()))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"100,000 texts: {time.process_time() - start:.1f} s of CPU, {peak:.2f} GB", flush=True)
    slices, claims = false_claims(tweets, options.audits, 5000, options.seed)
    print(f"errors at random: a confirmed slice in {slices:.1%} of audits, any claim in {claims:.1%}", flush=True)
    print(f"a planted word: found in {power(tweets, options.audits, 5000, options.seed):.1%}")


if __name__ == "__main__":
    main()
