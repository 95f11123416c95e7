"""Synthetic audits with planted gaps, whose names and texts are as awkward as users' can be."""

import numpy as np
import pandas as pd
import pytest

from haspi_assets import audit
from haspi_assets_tests.support import HOSTILE

AWKWARD = [
    '</script><img src=x onerror="alert(1)">',
    *HOSTILE,
    "50% & $x_1^2 {#} \\input{a} ~ @octocat #12 **b** [l](http://127.0.0.1) www.example.org `c` | \uffff",
    "<r>rich</r>",
    "المتحدثون باللغة العربية",
    "使用简体中文撰写评论的用户" * 4,
    "हिन्दी भाषी समुदाय",
    *(
        f"{'People who write to the service from one of the smaller islands of the far north, ' * 3}part {n}"
        for n in "AB"
    ),
]
SECRET = "zebracorn"


def posts(groups, each, seed=0):
    """The first group gets false alarms, where its texts have a certain word, and the last gets misses."""
    draw, group = np.random.default_rng(seed), np.repeat(np.arange(len(groups)), each)
    truth = draw.random(len(group)) < 0.4
    odd = (group == 0) & ~truth & (draw.random(len(group)) < 0.7)
    fair = np.clip(0.3 + 0.4 * truth + draw.normal(0, 0.15, len(group)), 0.01, 0.99)
    score = np.where(odd, 0.55 + fair / 3, np.where((group == len(groups) - 1) & truth, fair * 0.6, fair))
    words = [" ".join(own) for own in draw.choice([f"word{n}" for n in range(300)], (len(group), 30))]
    texts = [f"{SECRET} {AWKWARD[0]} {text}" if is_odd else text for text, is_odd in zip(words, odd, strict=True)]
    return pd.DataFrame(
        {"toxic": truth, "live": score, "fixed": fair, "who": np.array(list(groups))[group], "body": texts}
    )


@pytest.fixture(scope="session")
def wide():
    """200 groups and three models, with one requirement that is broken and one that holds."""
    frame = posts([*AWKWARD, *(f"group {n}" for n in range(200 - len(AWKWARD)))], 100)
    options = {"groups": "who", "text": "body", "require": ["fpr_gap<=0.3", "auroc>=0.6"]}
    return audit(
        frame.assign(third=frame["fixed"] ** 1.1), truth="toxic", predicted=["live", "fixed", "third"], **options
    )


@pytest.fixture(scope="session")
def wide_page(wide, tmp_path_factory):
    return wide.report(tmp_path_factory.mktemp("wide") / "wide.html")
