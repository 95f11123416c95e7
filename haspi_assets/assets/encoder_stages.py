"""The stages that an encoder's arms share."""

import numpy as np
import pandas as pd

from haspi_assets.assets.stage import Build, Result, stage
from haspi_assets.encoding.tokens import load_tokeniser
from haspi_assets.report import figures


@stage(kinds=["huggingface"])
def truncation(build: Build) -> Result:
    """How many tokens each document has, and whose documents the encoder cuts short."""
    tokeniser = load_tokeniser(build.encoder_folder(weights=False), **build.settings)
    documents = pd.concat(split.documents for split in build.splits.values())
    texts = documents["text"].tolist()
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


@stage(kinds=["pytorch", "huggingface"])
def features(build: Build) -> Result:
    """The mean of the encoder's last hidden states for each document. Every study with these texts shares them."""
    from haspi_assets.encoding.backbone import load_backbone
    from haspi_assets.encoding.features import write_features

    [facet] = build.cell.node.needs["texts"].facets or ()
    documents = build.input("texts").table("all_documents")
    texts = documents.loc[documents["part"] == facet.removeprefix("texts:"), "text"].tolist()
    folder = build.encoder_folder()
    tokeniser, backbone = load_tokeniser(folder, **build.settings), load_backbone(folder, build.runtime)
    cache = write_features(texts, backbone, tokeniser, build.runtime, build.folder, build.progress)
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
