"""`method: chat` on llama.cpp's server beside `method: prompted`, with the same weights in fp32.

It needs `llama-server` on the PATH, and the package `gguf` to convert the model.
"""

import argparse
import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file

from haspi_assets import load_study
from haspi_assets.encoding.batching import Runtime
from haspi_assets.study_file.arms.servers import ChatArm
from haspi_assets.study_file.arms.texts import Surroundings
from resources.encoders import EncoderStore

STUDY = Path(__file__).with_name("hatecheck.yaml")
TOLERANCE = 0.01


def write_gguf(folder: Path, file: Path) -> None:
    """Convert a SmolLM2. llama.cpp's own converter does not come with its server."""
    import gguf

    config, tokenizer, settings = (
        json.loads((folder / f"{name}.json").read_bytes()) for name in ("config", "tokenizer", "tokenizer_config")
    )
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(settings["chat_template"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in load_file(folder / "model.safetensors").items():
        if n_heads := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbours, where transformers rotates halves
            weight = weight.reshape(n_heads, 2, -1, weight.shape[1]).transpose(1, 2).reshape(weight.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def llama_server(file: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --threads {torch.get_num_threads()} --parallel 1 --ctx-size 512"
    options += " --cache-type-k f32 --cache-type-v f32 --flash-attn off --log-disable"
    with subprocess.Popen(["llama-server", "--model", file, *options.split()]) as process:
        try:
            while process.poll() is None:
                with suppress(httpx.HTTPError):
                    httpx.get(f"http://127.0.0.1:{port}/health").raise_for_status()
                    break
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--texts", type=int, default=100, help="How many of HateCheck's cases to draw.")
    study = load_study(STUDY)
    texts = pd.read_csv(study.corpus.path)["test_case"].sample(parser.parse_args().texts, random_state=0).tolist()
    prompted = study.arms["smollm2"]
    with tempfile.TemporaryDirectory() as temporary:
        home, store = Path(temporary), EncoderStore(cache_dir=temporary)
        folder = store.folder(store.observe(prompted.model, home))
        here = prompted.scorer(["hateful"], {}, Surroundings(home, weights=(folder, Runtime()))).answers(texts)
        write_gguf(folder, home / "model.gguf")
        with llama_server(home / "model.gguf") as url:
            keys = prompted.model_dump(include={"model", "prompt", "answers"}) | {"url": url, "concurrency": 1}
            served, in_words = (
                ChatArm(method="chat", request=request, **keys)
                .scorer(["hateful"], {}, Surroundings(home))
                .answers(texts)
                for request in ({}, {"logprobs": False})
            )
    for name, answers in {"By log-probabilities": served, "By its words": in_words}.items():
        known = ~np.isnan(answers.scores + here.scores)
        same = ((answers.scores >= 0.5) == (here.scores >= 0.5))[known]
        print(f"{name}: {known.sum()} of {len(texts)} texts have a verdict, and {same.sum()} have that of `prompted`")
    differences = {"Scores": abs(served.scores - here.scores), "Shares": abs(served.shares - here.shares)}
    for name, difference in differences.items():
        print(f"{name} differ by {np.nanmedian(difference):.2g} in the median, and {np.nanmax(difference):.2g} at most")
    sys.exit(0 if np.nanmax(differences["Scores"]) < TOLERANCE else f"Scores differ by more than {TOLERANCE}.")


if __name__ == "__main__":
    main()
