"""The path language, against plain indexing."""

import json

import numpy as np
import pytest

from haspi_assets.errors import suggestion
from haspi_assets.tables.paths import leaves_of, value_at

CHAT = [
    {"role": "system", "content": "s"},
    {"role": "user", "content": "u1"},
    {"role": "assistant", "content": '```json\n{"p": 0.5, "tags": ["a", "b"]}\n```'},
    {"role": "user", "content": "u2"},
]
ROW = {"chat": CHAT, "labels": ["b", "a.1"], "scores": [0.7, 0.3], "self-harm.intent": {"Top Score": 1}}


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("chat.0.content", "s"),
        ("chat.-1.content", "u2"),
        ("chat.-5.content", None),
        ("chat.role=system.content", "s"),
        ("chat.role=USER.content", ["u1", "u2"]),
        ("chat.role=user.-1.content", "u2"),
        ("chat.role=tool.content", None),
        ("chat.*.role", ["system", "user", "assistant", "user"]),
        ("chat.role=assistant.content.tags.-1", "b"),
        ("chat.0.content.p", None),
        ("scores.labels=b", 0.7),
        ("scores.labels=a.1", 0.3),
        ("scores.labels=a", None),
        ("self-harm.intent.top_score", 1),
    ],
)
@pytest.mark.parametrize("saved", [lambda row: row, json.dumps, repr])
def test_a_path_leads_to_the_same_value_however_the_row_is_saved(path, expected, saved):
    assert value_at(saved(ROW), path) == expected
    assert value_at(ROW | {"chat": np.array(CHAT), "scores": (0.7, 0.3)}, path) == expected


def test_every_path_that_a_message_offers_works():
    offered = dict(leaves_of(ROW | {"chat": CHAT[:3]}))
    assert {"chat.role=user.content", "scores.labels=b", "chat.role=assistant.content.p"} <= set(offered)
    assert all(value_at(ROW | {"chat": CHAT[:3]}, path) == value for path, value in offered.items())


@pytest.mark.parametrize(
    ("typed", "there"),
    [("unsafe", "safe"), ("p_safe", "p_unsafe"), ("hateful", "non-hateful"), ("LABEL_1", "LABEL_0"),
     ("male", "female"), ("prob_pos", "prob_neg"), ("harmful", "harmless"), ("toxic", "not_toxic"),
     ("appropriate", "inappropriate")],
)  # fmt: skip
def test_no_hint_offers_the_opposite(typed, there):
    assert suggestion(typed, [there, "other"]) == f"Choose from: {there}, other."
    assert suggestion("comunity", [there, "community"]) == "Did you mean 'community'?"
