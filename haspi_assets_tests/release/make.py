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
from surface import surface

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


def write_inputs():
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
    for name, study in STUDIES.items():
        Path(f"{name}.yaml").write_text(json.dumps({"name": name} | study))


def command(line):
    subprocess.run([Path(sys.executable).with_name("haspi-assets"), *line.split()], check=True)


def unnamed(member):
    member.uname = member.gname = ""
    return member


if __name__ == "__main__":
    target = Path(__file__).resolve().with_name(f"format_{sys.argv[1]}")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_inputs()
        command("audit posts.csv --truth toxic --predicted p --group team --threshold 0.4")
        command("audit posts.csv --truth toxic --predicted p --group team")  # so that there is a history
        for name in STUDIES:
            command(f"run {name}.yaml")
        for arm in ("linear", "pooled", "scm"):
            command(f"export arms --arm {arm}")
        from haspi_assets.definitions import defs

        with duckdb.connect("haspi-home/warehouse.duckdb", read_only=True) as connection:
            target.with_suffix(".txt").write_text("\n".join(surface(defs, connection)) + "\n")
        # Dagster's own records name the machine, and older snapshots only add size.
        shutil.rmtree("haspi-home/dagster")
        for snapshot in sorted(Path("haspi-home/snapshots").glob("*.duckdb"))[:-1]:
            snapshot.unlink()
        for record in Path("haspi-home/studies").glob("*/*.json"):
            record.write_text(record.read_text().replace(folder, PLACE))
        with tarfile.open(target.with_suffix(".tar.xz"), "w:xz") as archive:
            archive.add(".", filter=unnamed)
