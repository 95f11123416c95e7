"""A bundle is a stranger's file."""

import json
import shutil
import zipfile
from unittest.mock import Mock, call

import pytest

from haspi_assets.encoding.config import load_config
from haspi_assets.errors import InputError
from haspi_assets.pipeline.bundles.repeating import Repeat
from haspi_assets.pipeline.bundles.writing import write_bundle
from haspi_assets.pipeline.bundles.zip_file import BundleRecord
from haspi_assets.sections import Section
from haspi_assets.study_file.loading import BUILT_IN, load_study, overlay
from haspi_assets.study_file.schema import Study
from haspi_assets.study_file.trust import DECLARED, ListedFiles, declared_objection, objections_to_running
from haspi_assets.study_file.yaml_text import parse_yaml
from haspi_assets_tests.support import TINY, copy_encoder
from warehouse.files import sha256_of
from warehouse.home import Home


@pytest.fixture(scope="module")
def honest(built, tmp_path_factory):
    write_bundle(
        Home.at(built / "home"), "comments", out := tmp_path_factory.mktemp("bundle") / "b.zip", with_data=True
    )
    return out


def forged(honest, folder, *, study=None, record=None, members=None, method=zipfile.ZIP_DEFLATED):
    """The bundle with settings laid over its study and its record, and with members added or replaced."""
    with zipfile.ZipFile(honest) as old:
        held = {name: old.read(name) for name in old.namelist()}
    held["study.yaml"] = json.dumps(overlay(parse_yaml(held["study.yaml"], "study"), study or {}))
    held["bundle.json"] = json.dumps(overlay(json.loads(held["bundle.json"]), record or {}))
    with zipfile.ZipFile(out := folder / "forged.zip", "w", method) as new:
        for name, content in (held | (members or {})).items():
            new.writestr(name, b"\n" * content if isinstance(content, int) else content)
    return out


def expecting(kind="expect_column_values_to_not_be_null", **arguments):
    return {"corpus": {"expectations": [{"type": kind, "kwargs": {"column": "key"} | arguments}]}}


def arm(**settings):
    return {"arms": {"other": settings}}


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_a_row_condition_runs_only_with_trust(cli, honest, tmp_path):
    condition = f"key.to_csv('{tmp_path / 'ran'}') == key"
    bundle = forged(honest, tmp_path, study=expecting(row_condition=condition, condition_parser="pandas"))
    refused = cli("repeat", bundle, "--home", tmp_path / "home")
    assert (refused.status, (tmp_path / "ran").exists()) == (2, False)
    assert "`corpus.expectations.1.kwargs` has `row_condition`" in " ".join(refused.err.split())
    assert [path.name for path in (tmp_path / "home").rglob("*") if path.is_file()] == ["study.yaml"]
    cli("repeat", bundle, "--home", tmp_path / "home", "--trust-code")
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("study", "key"),
    [
        (expecting(mostly={"$PARAMETER": "1"}), "corpus.expectations.1.kwargs"),
        (expecting(next_years_argument=1), "corpus.expectations.1.kwargs"),
        (expecting("expect_column_values_to_match_json_schema"), "corpus.expectations.1.type"),
        (expecting("unexpected_rows_expectation"), "corpus.expectations.1.type"),
        ({"corpus": {"expectations": "../suite.json"}}, "corpus.expectations"),
        ({"extends": "../../other.yaml"}, "extends"),
        ({"corpus": {"path": "../../private.csv"}}, "corpus.path"),
        ({"corpus": {"path": "~/private.csv"}}, "corpus.path"),
        ({"corpus": {"path": "data/../../private.csv"}}, "corpus.path"),
        ({"evaluate": {"more": {"path": "/private.csv"}}}, "evaluate.more.path"),
        ({"encoders": ["../.."]}, "encoders"),
        ({"encoders": ["data"]}, "encoders"),
        ({"groups": {"who": {"entities": ["PER"], "model": "/models/ner"}}}, "groups.who.model"),
        ({"explain": {"explainers": ["exact", "code/mine.py:explain"]}}, "explain.explainers"),
        (arm(method="scores", path="/private.csv", scores={"toxic": "p"}), "arms.other.path"),
        (arm(method="frozen", head="code/mine.py:Head"), "arms.other.head"),
        (arm(method="frozen", encoders=["~/encoder"]), "arms.other.encoders"),
        (arm(method="finetune", loss="code/mine.py:loss"), "arms.other.loss"),
        (arm(method="pretrained", model="./model"), "arms.other.model"),
        (arm(method="prompted", model="/model", prompt="{text}", answers={"toxic": ["a", "b"]}), "arms.other.model"),
        (arm(method="sklearn", model="data/comments.csv"), "arms.other.model"),
        (arm(method="python", function="code/mine.py:score"), "arms.other.method"),
        (
            arm(method="chat", url="http://127.0.0.1/", model="m", prompt="{text}", answers={"toxic": ["a", "b"]}),
            "arms.other.method",
        ),
        (arm(method="endpoint", url="http://127.0.0.1/", request="{text}", scores={"toxic": "p"}), "arms.other.method"),
    ],
)
def test_whatever_runs_reads_or_contacts_something_needs_trust(honest, tmp_path, study, key):
    with pytest.raises(InputError, match=f"`{key}` .* --trust-code"):
        Repeat.of(forged(honest, tmp_path, study=study), Home.at(tmp_path / "home"), None, {}, trust_code=False)


def test_what_is_inert_or_the_users_own_choice_needs_no_trust(honest, built, tmp_path):
    study = expecting(mostly=0.9, row_condition=None) | arm(method="python", function="code/mine.py:score")
    overrides = {"arms": {"other": None}, "corpus": {"path": str(built / "comments.csv")}}
    repeat = Repeat.of(forged(honest, tmp_path, study=study), Home.at(tmp_path), None, overrides, trust_code=False)
    assert list(repeat.request.study.arms) == ["linear"]
    for name in BUILT_IN:
        assert objections_to_running(load_study(name), ListedFiles(tmp_path, [], [], []), {}) == []


def test_a_new_key_needs_trust_until_it_is_declared(tmp_path, monkeypatch):
    def kinds(section):
        return [section, *(kind for child in section.__subclasses__() for kind in kinds(child))]

    undeclared = {
        kind.__name__ for kind in kinds(Section) for key in kind.model_fields if not declared_objection(kind, key)
    }
    # The first four are no kinds of arm, and the others need trust for their `method`.
    assert undeclared <= {"AnyArm", "TextArm", "AskingArm", "ServerArm"} | {
        "PythonArm",
        "EndpointArm",
        "ChatArm",
        "OnnxArm",
    }
    monkeypatch.delitem(DECLARED[Study], "description")
    objections = objections_to_running(load_study("demo"), ListedFiles(tmp_path, [], [], []), {})
    assert objections == ["`description` is not known to be harmless"]


PADDING = 120_000_000
"""As a member's content, a number stands for so many empty lines."""


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"members": {"data/comments.csv": PADDING}}, "100 times its own size"),
        ({"members": {"tables/findings.parquet": PADDING}}, "100 times its own size"),
        ({"members": {"study.yaml": 2_000_000}}, "the limit is 1,000,000"),
        ({"members": {"bundle.json": 2_000_000}}, "the limit"),
        ({"members": {"bundle.json": "[" * 100_000}}, "not a whole bundle"),
        ({"members": {"data/comments.csv": "other"}}, "another checksum"),
        ({"members": {"tables/findings.parquet": "PAR1"}}, "not a Parquet file"),
        ({"members": {"x" * 300: ""}}, "longer than 255 bytes"),
        ({"method": zipfile.ZIP_BZIP2}, "another method"),
        ({"record": {"data": {"data/" + "x" * 300: "0" * 64}}}, "longer than 255 bytes"),
        ({"record": {"data": {"study.yaml": "0" * 64}}}, "under data/"),
        ({"record": {"models": ["models/2", "models/2/x"]}}, "both a file and a folder"),
        ({"record": {"encoders": {TINY: "../../x"}}}, "`encoders` in bundle.json"),
        ({"record": {"models": [f"models/{number}" for number in range(1000)]}}, "the limit is 1,000."),
        ({"record": {"tables": []}}, "`tables` in bundle.json"),
        ({"study": arm(method="pretrained", model="x" * 300)}, "too long"),
        ({"study": {"corpus": {"path": "~nobody-at-all/x"}}}, "cannot be resolved"),
        *(({"record": {key: None}}, f"`{key}` in bundle.json: Field required") for key in BundleRecord.model_fields),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_or_padded_bundle_is_refused_before_it_fills_the_home(cli, honest, tmp_path, change, message):
    refused = cli("repeat", forged(honest, tmp_path, **change), "--home", tmp_path / "home")
    assert refused.status == 2
    assert message in " ".join(refused.err.split())
    assert bytes_in(tmp_path / "home") < 10_000


def test_a_member_that_is_not_listed_is_not_unpacked(honest, tmp_path):
    bundle = forged(honest, tmp_path, members={"data/padding": PADDING, "code/unlisted.py": "", "sitecustomize.py": ""})
    folder = Repeat.of(bundle, Home.at(tmp_path / "home"), None, {}, trust_code=False).folder
    assert {path.name for path in folder.rglob("*") if path.is_file()} == {"study.yaml", "comments.csv"}


def test_two_data_files_of_one_name_are_told_apart(honest, built, tmp_path):
    (second := tmp_path / "second.csv").write_text("other")
    bundle = forged(honest, tmp_path, record={"with_data": False, "data": {"data/2/comments.csv": sha256_of(second)}})
    with pytest.raises(InputError, match=rf"2 files called comments\.csv.* {sha256_of(second)[:12]} was not found"):
        Repeat.of(bundle, Home.at(tmp_path / "home"), built, {}, trust_code=False)
    shutil.copy(built / "comments.csv", tmp_path)
    folder = Repeat.of(bundle, Home.at(tmp_path / "home"), tmp_path, {}, trust_code=False).folder
    assert (folder / "data/2/comments.csv").read_text() == "other"


def test_the_zip_files_index_is_parsed_once(honest, tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZipFile", opening := Mock(wraps=zipfile.ZipFile))
    Repeat.of(honest, Home.at(tmp_path), None, {}, trust_code=False)
    assert opening.call_args_list.count(call(honest)) == 1


def test_a_model_that_names_a_kernel_from_the_hub_is_refused(encoders, tmp_path):
    config = copy_encoder(encoders, tmp_path) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_bytes()) | {"_attn_implementation": "someone/kernel"}))
    with pytest.raises(InputError, match="needs code of its own"):
        load_config(config.parent)
