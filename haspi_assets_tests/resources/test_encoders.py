import hashlib
import json
import shutil
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants, snapshot_download

from haspi_assets.errors import InputError
from resources.encoders import Encoder, EncoderStore
from warehouse.files import checksum, digest_of

NAME, COMMIT = "org/model", "a" * 40
SMALL = ["config.json", "tokenizer.json", "tokenizer_config.json", "source.spm", "bpe.codes", "tokenizer.model.v3"]
SMALL += ["chat_template.jinja", "additional_chat_templates/tools.jinja"]
UNREAD = ["README.md", "modeling.py", "onnx/config.json", "consolidated.safetensors", "pytorch_model.bin"]
OUTAGES = [500, 503, 429, "silence"]


class Hub(BaseHTTPRequestHandler):
    """One repository. `faults` maps a piece of a path to a status, "gated" or "silence"."""

    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.requests.append(path)
        fault = next((fault for piece, fault in hub.faults.items() if piece in path), None)
        if fault == "silence":
            hub.closing.wait()
            with suppress(OSError):  # else an abandoned request is retried, and closes a later test's connections
                self.answer(404, b"", {})
        elif fault == "gated":
            self.answer(401, b"", {"X-Error-Code": "GatedRepo"})
        elif fault or NAME not in path:
            self.answer(fault or 404, b"", {} if fault else {"X-Error-Code": "RepoNotFound"})
        elif "/tree/" in path:
            tree = [
                {"type": "file", "path": name, "size": len(own), "oid": "0" * 40} for name, own in hub.files.items()
            ]
            self.answer(200, json.dumps(tree).encode(), {})
        elif "/resolve/" in path:
            if (content := hub.files.get(path.partition("/resolve/")[2].partition("/")[2])) is None:
                self.answer(hub.status_of_missing, b"", {})
            else:
                self.answer(200, content, {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(content).hexdigest()})
        else:
            self.answer(200, json.dumps({"id": NAME, "sha": COMMIT}).encode(), {})

    def do_HEAD(self):
        self.do_GET()

    def answer(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files = {name: json.dumps({"name": name}).encode() for name in [*SMALL, *UNREAD, "model.safetensors"]}
        server.faults, server.requests, server.closing = {}, [], threading.Event()
        server.status_of_missing = 404
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture
def store(tmp_path):
    return EncoderStore(cache_dir=str(tmp_path / "checksums"))


@pytest.fixture
def fetch(store, tmp_path):
    def names(name=NAME, weights=True):
        folder = store.folder(store.observe(name, tmp_path), weights=weights)
        return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}

    return names


@pytest.fixture
def fail(hub, monkeypatch):
    def start(fault, piece="/"):
        hub.faults = {piece: fault}
        if fault == "silence":
            monkeypatch.setattr("resources.encoders._HUB_SECONDS", 0.2)

    return start


def test_all_that_transformers_reads_is_fetched_and_nothing_else(hub, fetch):
    assert fetch(weights=False) == {*SMALL}
    assert fetch() == {*SMALL, "model.safetensors"}


def test_shards_are_those_of_the_index_and_a_missing_one_is_noticed(hub, fetch, fail, tmp_path):
    shards = ["part-1.safetensors", "more/part-2.safetensors"]
    del hub.files["model.safetensors"]
    index = {"model.safetensors.index.json": json.dumps({"weight_map": dict(enumerate(shards))}).encode()}
    hub.files |= index | {name: name.encode() for name in shards}
    assert fetch() == {*SMALL, *index, *shards}
    next(tmp_path.rglob("part-2.safetensors")).unlink()
    assert fetch() == {*SMALL, *index, *shards}


@pytest.mark.parametrize(("unserved", "status"), [("/tree/", 404), ("/api/", 404), ("/api/", 403)])
def test_a_mirror_that_serves_files_but_no_listing(unserved, status, hub, fetch, fail):
    shard = "part-1.bin"
    index = {"pytorch_model.bin.index.json": json.dumps({"weight_map": {"w": shard}}).encode()}
    small = ["config.json", "tokenizer_config.json", "vocab.txt", "chat_template.jinja"]
    hub.files = {name: json.dumps({"name": name}).encode() for name in [*small, shard, "README.md"]} | index
    hub.status_of_missing = status
    fail(status, unserved)
    assert fetch(weights=False) == {*small}
    assert fetch() == {*small, *index, shard}
    with pytest.raises(InputError, match="Check its name"):
        fetch("org/other")
    fail("silence")
    assert fetch() == {*small, *index, shard}


def test_without_a_listing_a_file_that_fails_is_not_taken_for_absent(hub, fetch):
    hub.faults = {"/tree/": 404, "tokenizer_config.json": 400}
    with pytest.raises(InputError, match="cannot be had"):
        fetch()


def test_an_adapter_beside_older_weights_is_not_taken_for_them(hub, fetch):
    hub.files["adapter_model.safetensors"] = hub.files.pop("model.safetensors")
    assert fetch() == {*SMALL, "pytorch_model.bin"}


def test_a_pinned_model_that_is_cached_costs_no_request(hub, fetch):
    whole = fetch()
    hub.requests.clear()
    assert (fetch(f"{NAME}@{COMMIT}"), hub.requests) == (whole, [])


@pytest.mark.parametrize("fault", OUTAGES)
@pytest.mark.parametrize("piece", ["/", "/tree/", "/resolve/"])
@pytest.mark.parametrize("listed", [True, False])
def test_a_cache_without_the_templates_serves_in_an_outage(fault, piece, listed, hub, fetch, fail, tmp_path):
    older = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    snapshot_download(NAME, allow_patterns=older)
    if not listed:
        shutil.rmtree(next(tmp_path.rglob("trees")))
    fail(fault, piece)
    assert fetch() >= {*older}
    hub.faults = {}
    assert fetch() == {*SMALL, "model.safetensors"}


def test_a_cache_without_a_file_that_matters_does_not_serve(hub, fetch, fail):
    snapshot_download(NAME, allow_patterns=["config.json", "tokenizer.json", "model.safetensors"])
    fail("gated", "/resolve/")
    with pytest.raises(InputError, match="gated"):
        fetch()


@pytest.mark.parametrize("fault", [503, "silence"])
def test_an_outage_without_a_cache_says_so(fault, fetch, fail):
    fail(fault)
    with pytest.raises(InputError, match=r"not in the cache\. Try again later"):
        fetch()


def test_a_commit_that_was_cached_by_its_hash_is_offered(hub, fetch, fail):
    fetch(f"{NAME}@{COMMIT}")
    fail(503)
    with pytest.raises(InputError, match=f"the cached {NAME}@{COMMIT}"):
        fetch()


@pytest.mark.parametrize("piece", ["/", "/resolve/"])
def test_a_gated_model_says_how_to_get_access(piece, fetch, fail):
    fail("gated", piece)
    with pytest.raises(InputError, match=f"gated. Ask for access at https://huggingface.co/{NAME},.*HF_TOKEN"):
        fetch()


def test_other_repositories_that_cannot_be_used(hub, fetch):
    with pytest.raises(InputError, match=r"Check its name\. If it is private"):
        fetch("org/other")
    hub.files = {"adapter_config.json": b"{}"}
    with pytest.raises(InputError, match=r"no config\.json\. Merge the adapter"):
        fetch()


def test_a_folders_revision_counts_what_changes_results(store, tmp_path):
    (folder := tmp_path / "model").mkdir()
    names = ["config.json", "tokenizer.json", "vocab.txt", "spiece.model", "model.safetensors", "pytorch_model.bin"]
    for name in [*names, "chat_template.jinja", "source.spm"]:
        (folder / name).write_text(name)
    released = digest_of({name: checksum(folder / name, tmp_path / "sums") for name in names})
    assert store.observe("model", tmp_path) == Encoder(str(folder), released)
    (folder / "tokenizer.json").unlink()
    before = store.observe("model", tmp_path)
    (folder / "source.spm").write_text("another vocabulary")
    assert store.observe("model", tmp_path) != before


def test_an_export_takes_templates_and_shards_along(tmp_path):
    from haspi_assets.models.decisions.card import Card
    from haspi_assets.serving.published import ENCODER_FOLDER
    from haspi_assets.serving.safetensors_export import _write_encoder

    source, out, shard = tmp_path / "source", tmp_path / "out", "more/part.safetensors"
    for name in [*SMALL, *UNREAD, shard, "model.safetensors.index.json"]:
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_text(json.dumps({"weight_map": {"w": shard}}))
    out.mkdir()
    Card([], None, "head").save(out)
    _write_encoder(source, out)
    copied = {path.relative_to(out / ENCODER_FOLDER).as_posix() for path in (out / ENCODER_FOLDER).rglob("*.*")}
    assert copied == {*SMALL, shard, "model.safetensors.index.json"}
