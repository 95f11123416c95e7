"""The stages that an encoder's arms share."""

from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.assets.stage import Build, Result, stage
from haspi_assets.corpora.corpus import readings
from haspi_assets.report import figures


@stage(kinds=["huggingface"])
def truncation(build: Build) -> Result:
    """How many tokens each document has, and whose documents the encoder cuts short."""
    tokeniser = build.tokeniser()
    documents = pd.concat(split.documents for split in build.splits.values())
    texts = readings(documents)
    lengths = [tokens.full_length for at in range(0, len(texts), 1000) for tokens in tokeniser(texts[at : at + 1000])]
    table = documents[["doc_id"]].assign(n_tokens=lengths, n_read=np.minimum(lengths, tokeniser.max_length))
    table["truncated"] = table["n_read"] < table["n_tokens"]
    members = build.input("groups").table("memberships").merge(table, on="doc_id")
    by_group = members.groupby(["axis", "group_name"])["truncated"].agg(documents="size", truncated_share="mean")
    return Result(
        tables={"truncation": table},
        headline={"truncated share": table["truncated"].mean(), "max_length": tokeniser.max_length},
        preview=by_group.reset_index().sort_values("truncated_share", ascending=False),
        figure=figures.histograms({"documents": table["n_tokens"]}, "Tokens", mark=("limit", tokeniser.max_length)),
    )


def _documents(build: Build) -> pd.DataFrame:
    [facet] = build.cell.node.needs["texts"].facets or ()
    documents = build.input("texts").table("all_documents")
    return documents[documents["part"] == facet.removeprefix("texts:")]


@stage(kinds=["pytorch", "huggingface"])
def features(build: Build) -> Result:
    """The mean of the encoder's last hidden states for each document. Every study with these texts shares them."""
    from haspi_assets.encoding.backbone import load_backbone
    from haspi_assets.encoding.features import write_features

    documents = _documents(build)
    backbone = load_backbone(build.encoder_folder(), build.runtime, build.settings.get("layers"))
    texts = documents["text"].tolist()
    cache = write_features(
        readings(documents), backbone, build.tokeniser(), build.runtime, build.folder, build.progress
    )
    first = cache.read(np.arange(min(len(texts), 2000)))
    return Result(
        headline={
            "documents": len(texts),
            "dimensions": first.shape[1],
            "device": build.runtime.device,
            "precision": build.runtime.precision,
        },
        preview=pd.DataFrame(first[:5, :4]).add_prefix("feature ").assign(text=texts[:5]),
        figure=figures.histograms(
            {"documents": np.linalg.norm(first, axis=1)}, f"Norm of the first {len(first):,} vectors"
        ),
    )


@stage(kinds=["pytorch", "huggingface"])
def token_states(build: Build) -> Result:
    """The encoder's state for every token, memory-mapped, for the learned heads. Studies with these texts share it."""
    from haspi_assets.encoding.backbone import load_backbone

    return _states(build, load_backbone(build.encoder_folder(), build.runtime, build.settings.get("layers")))


@stage(kinds=["pytorch", "huggingface"])
def policy_states(build: Build) -> Result:
    """A language model's state before every token, and the tokens that it expected there, for iq_learn."""
    from haspi_assets.encoding.policy import load_policy

    return _states(build, load_policy(build.encoder_folder(), build.tokeniser(), build.runtime))


def _states(build: Build, backbone: Any) -> Result:
    from haspi_assets.encoding.states import write_states

    documents = _documents(build)
    cache = write_states(readings(documents), backbone, build.tokeniser(), build.runtime, build.folder, build.progress)
    return Result(
        headline={
            "documents": len(documents),
            "tokens": cache.lengths.sum(),
            "megabytes": sum(path.stat().st_size for path in build.folder.iterdir()) / 1e6,
            "precision": build.runtime.precision,
        },
        preview=documents[["text"]].assign(tokens=cache.lengths),
        figure=figures.histograms({"documents": cache.lengths}, "Tokens that a head pools"),
    )
