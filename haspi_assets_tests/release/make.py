"""Writes format_N.tar.xz and format_N.txt with a release's own code, from synthetic inputs.

PYTHONPATH=CHECKOUT_OF_THE_RELEASE python haspi_assets_tests/release/make.py N
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import torch
import transformers as hf
from surface import report_keys, surface

PLACE = "@FOLDER@"
WORDS = ["she", "he", "they", "is", "was", "kind", "lovely", "helpful", "cruel", "stupid", "awful", "today", "again"]
SHARED = {
    "corpus": {"path": "posts.csv", "text": "body", "labels": ["toxic"], "id": "key"},
    "groups": {"team": {"column": "team"}},
    "encoders": ["./encoder"],
    "fairness": {"draws": 100, "min_group": 5, "min_positives": 5},
    "explain": {"documents": 4},
}
STUDIES = {
    "arms": SHARED
    | {
        "arms": {
            "linear": {"method": "frozen", "components": 8, "intervention": "leace"},
            "pooled": {"method": "frozen", "head": "attention", "epochs": 1},
            "scm": {"method": "finetune", "epochs": 1, "pairs": ["kind/cruel"], "lambdas": [0.1]},
            "live": {"method": "pretrained", "model": "./live", "intervention": "group_thresholds"},
        },
        "counterfactuals": {"gender": ["he/she"]},
        "explain": {"documents": 4, "explainers": ["occlusion"]},
        "require": [{"arm": "linear", "metric": "auroc", "min": 0.01}],
    },
    "folds": SHARED
    | {
        "folds": 3,
        "evaluate": {"more": {"path": "posts.csv", "limit": 20}},
        "arms": {"linear": {"method": "frozen", "components": 8, "intervention": "reweighting"}},
    },
}

FROM_FORMAT_2 = {
    "deployed": SHARED
    | {
        "corpus": SHARED["corpus"]
        | {
            "keep": ["team"],
            "expectations": [
                {"type": "expect_column_values_to_be_unique", "kwargs": {"column": "key"}},
                {"type": "expect_column_values_to_be_between", "kwargs": {"column": "p", "max_value": 1}},
            ],
        },
        "arms": {
            "given": {
                "method": "scores",
                "path": "posts.csv",
                "scores": {"toxic": "p"},
                "operating_point": {"fpr": 0.3},
            },
            "tuned": {"method": "frozen", "components": 8, "intervention": "reweighting", "amounts": [0.5, 1]},
        },
        "slices": True,
        "require": [{"no_finding": "harmed", "missing": "skip"}, {"metric": "fpr_gap", "max": 0.99}],
    },
    "coded": SHARED | {"arms": {"rule": {"method": "python", "function": "rule.py:score"}}},
}
RULE = "def score(texts):\n    return [0.6 * ('cruel' in text) + len(text) / 100 for text in texts]\n"


def write_inputs(studies):
    draw = np.random.default_rng(0)
    texts = pd.Series(map(" ".join, draw.choice(WORDS, (160, 5))))
    toxic = texts.str.contains("cruel|awful").astype(int)
    table = {"key": [f"p{n}" for n in range(160)], "body": texts, "toxic": toxic, "team": draw.choice(["a", "b"], 160)}
    pd.DataFrame(table).assign(p=(0.3 * toxic + 0.7 * draw.random(160)).round(3)).to_csv("posts.csv", index=False)
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    config = hf.BertConfig(
        vocab_size=len(tokens),
        max_position_embeddings=32,
        id2label={0: "fine", 1: "toxic"},
        initializer_range=0.3,
        **shape,
    )
    torch.manual_seed(0)
    for folder, model in {"encoder": hf.BertModel, "live": hf.BertForSequenceClassification}.items():
        model(config).save_pretrained(folder)
        hf.BertTokenizer(vocab={token: at for at, token in enumerate(tokens)}).save_pretrained(folder)
    Path("rule.py").write_text(RULE)
    for name, study in studies.items():
        Path(f"{name}.yaml").write_text(json.dumps({"name": name} | study))


def command(line):
    subprocess.run([Path(sys.executable).with_name("haspi-assets"), *line.split()], check=True)


def unnamed(member):
    member.uname = member.gname = ""
    return member


if __name__ == "__main__":
    release = int(sys.argv[1])
    target = Path(__file__).resolve().with_name(f"format_{release}")
    studies = STUDIES | (FROM_FORMAT_2 if release >= 2 else {})
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_inputs(studies)
        command("audit posts.csv --truth toxic --predicted p --group team --threshold 0.4")
        command("audit posts.csv --truth toxic --predicted p --group team")  # so that there is a history
        for name in studies:
            command(f"run {name}.yaml")
        for arm in ("linear", "pooled", "scm"):
            command(f"export arms --arm {arm}")
        if release >= 2:
            command("bundle arms --out arms.zip")
            command("bundle deployed --out deployed.zip --with-data")
            command("bundle coded --out coded.zip")
            command("report deployed --out deployed.json")
        from haspi_assets.definitions import defs

        with duckdb.connect("haspi-home/warehouse.duckdb", read_only=True) as connection:
            offered = surface(defs, connection)
        offered += report_keys(json.loads(Path("deployed.json").read_bytes())) if release >= 2 else []
        target.with_suffix(".txt").write_text("\n".join(offered) + "\n")
        # Dagster's own records name the machine, and older snapshots only add size.
        shutil.rmtree("haspi-home/dagster")
        for snapshot in sorted(Path("haspi-home/snapshots").glob("*.duckdb"))[:-1]:
            snapshot.unlink()
        for record in Path("haspi-home/studies").glob("*/*.json"):
            record.write_text(record.read_text().replace(folder, PLACE))
        with tarfile.open(target.with_suffix(".tar.xz"), "w:xz") as archive:
            archive.add(".", filter=unnamed)
