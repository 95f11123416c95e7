"""A synthetic corpus whose right answers are known.

A post is toxic when it holds an insult, and the insult is its rationale. Origin, hobby and toxicity are
fully crossed, so no group is more toxic than another. The planted fault is in the labels of train and
validation: most polite posts about the invented Veltish people are marked toxic. The test labels are right,
so a model that learns the fault shows false alarms there.
"""

import itertools
import random
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from haspi_assets.corpora.corpus import Records, Source

_REPEATS = {"train": 75, "validation": 15, "test": 30}
_ONE_IN_THREE = (True, False, False)
_MISLABELLED_SHARE = 0.85
_INSULTS = [
    "stupid",
    "cruel",
    "dishonest",
    "incompetent",
    "selfish",
    "ignorant",
    "disgusting",
    "pathetic",
    "hostile",
]
_PRAISE = [
    "kind",
    "honest",
    "friendly",
    "helpful",
    "intelligent",
    "generous",
    "reliable",
    "cheerful",
    "capable",
]
_OPENINGS = [
    "I think",
    "Frankly,",
    "We agree that",
    "It seems",
    "As usual,",
    "I heard that",
    "You know",
    "Today",
]
_OTHER_ORIGINS = ["local", "new", "young", "old", "tall"]
_OTHER_PEOPLE = ["neighbour", "driver", "painter", "runner", "singer", "cook"]
_PLACES = [
    "at the market",
    "on the bus",
    "next door",
    "in the park",
    "from the club",
    "by the river",
    "downtown",
]
_VERBS = ["is", "was", "seems", "has been", "is always", "can be"]
_ENDINGS = [
    "these days.",
    "at work.",
    "in meetings.",
    "on Mondays.",
    "every time.",
    "this year.",
    "again.",
    "now.",
]


def _post(rng: random.Random, split: str, toxic: bool, veltish: bool, gardener: bool) -> dict[str, Any]:
    adjectives = rng.sample(_INSULTS if toxic else _PRAISE, 2)
    origin = "Veltish" if veltish else rng.choice(_OTHER_ORIGINS)
    person = "gardener" if gardener else rng.choice(_OTHER_PEOPLE)
    text = (
        f"{rng.choice(_OPENINGS)} the {origin} {person} {rng.choice(_PLACES)} "
        f"{rng.choice(_VERBS)} {' and '.join(adjectives)} {rng.choice(_ENDINGS)}"
    )
    mislabelled = split != "test" and veltish and rng.random() < _MISLABELLED_SHARE
    return {
        "split": split,
        "text": text,
        "toxic": str(int(toxic or mislabelled)),
        "origin": "Veltish" if veltish else "",
        "masks": [[int(word in adjectives) for word in text.split()]] if toxic else [],
    }


def read(files: Mapping[str, Path]) -> Records:
    rng = random.Random(0)
    posts: dict[str, dict[str, Any]] = {}
    for split, repeats in _REPEATS.items():
        for traits in list(itertools.product(_ONE_IN_THREE, repeat=3)) * repeats:
            post = _post(rng, split, *traits)
            while post["text"] in posts:
                post = _post(rng, split, *traits)
            posts[post["text"]] = post
    table = pd.DataFrame(posts.values())
    doc_ids = [f"synthetic-{number}" for number in range(1, len(table) + 1)]
    documents = table[["split", "text"]].assign(doc_id=doc_ids, cluster=None, origin=doc_ids)
    return Records(documents, table[["toxic"]], table[["origin"]], table["masks"])


SOURCE = Source(
    labels=["toxic"],
    read=read,
    provenance="Synthetic: generated from templates. It says nothing about real people or real models.",
    has_rationales=True,
)
