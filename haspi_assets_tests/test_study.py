import re

import pytest

from haspi_assets import InputError, load_study
from haspi_assets.study.graph import Graph
from haspi_assets.study.loading import BUILT_IN, command_line_overrides
from haspi_assets.study.registry import find_study
from haspi_assets_tests.support import write_study
from warehouse.home import Home


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("encoder=[x]", "unknown key 'encoder'. Did you mean 'encoders'"),
        ("corpus.lables=[x]", "corpus: unknown key 'lables'. Did you mean 'labels'"),
        ("arms.linear.haed=mean", "arms.linear: unknown key 'haed'. Did you mean 'head'"),
        ("arms.linear.head=max", "arms.linear.head: Input should be 'mean', not 'max'"),
        ("corpus.text=null", "`text` is missing"),
        ("arms=null", "`arms` is missing"),
        ("encoders=null", "arms.linear needs an encoder"),
        ("reference=liner", "Did you mean 'linear'"),
        ("groups.x.keywords=ethnicty", "Did you mean 'ethnicity'"),
        ("groups.team.keywords=[a]", "either `column`"),
        ("evaluate.test.path=x.csv", "distinct names"),
        ("evaluate.more={path: x.csv, labels: [toxik]}", "Did you mean 'toxic'"),
        ("name=../up", "no valid name"),
        ("seeds=[a]", "seeds: Input should be a valid integer"),
        ("seeds=[1", "--set seeds, line 1: not valid YAML"),
        ("seeds", "KEY=VALUE"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, assignment, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_study(write_study(tmp_path), command_line_overrides([assignment]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a study file"),
        ("name: a\nname: b", "line 2"),
        ("extends: study.yaml", "leads back"),
        ("extends: demo", "`name`"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "study.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_study(tmp_path / "study.yaml")


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_study_is_valid_and_named_after_its_file(name):
    assert load_study(name).name == name


def test_extends_inherits_settings_and_each_file_anchors_its_own_paths(tmp_path):
    write_study(tmp_path, max_length=32)
    (tmp_path / "sub").mkdir()
    child = tmp_path / "sub" / "child.yaml"
    child.write_text("name: child\nextends: ../study.yaml\ngroups: {team: null}\nevaluate: {more: {path: more.csv}}")
    study = load_study(child)
    assert (study.max_length, list(study.groups)) == (32, ["gender"])
    assert (study.corpus.path, study.evaluate["more"].path) == (
        tmp_path / "comments.csv",
        tmp_path / "sub" / "more.csv",
    )


def test_encoder_option_replaces_the_arms_own_too(tmp_path):
    study = write_study(tmp_path, arms={"a": {"method": "frozen", "encoders": ["x/y"]}})
    assert load_study(study).encoders_of("a") == ["x/y"]
    assert load_study(study, command_line_overrides(encoders=["o/p"])).encoders_of("a") == ["o/p"]


def test_encoders_with_awkward_or_similar_names_get_valid_distinct_keys(tmp_path):
    names = ["org/model-v1.5", "org/model-v1_5", "other/model-v1.5", "./模型", "splits"]
    heads = [node for node in Graph(load_study(write_study(tmp_path, encoders=names))).nodes if node.is_model]
    assert len({node.key for node in heads}) == len(names)
    assert all(re.fullmatch(r"[A-Za-z0-9_]+", part) for node in heads for part in node.key)


def test_a_known_name_follows_its_file_and_outlives_it(tmp_path):
    home = Home.at(tmp_path / "home")
    find_study(str(write_study(tmp_path)), home, {"seeds": [3]}).remember(home)
    write_study(tmp_path, max_length=40)
    assert (find_study("comments", home).study.max_length, find_study("comments", home).study.seeds) == (40, [3])
    (tmp_path / "study.yaml").unlink()
    assert find_study("comments", home).study.corpus.path == tmp_path / "comments.csv"


def test_a_built_in_name_keeps_only_its_data_dir(tmp_path):
    home = Home.at(tmp_path)
    find_study("hatexplain", home, command_line_overrides(encoders=["o/p"], data_dir=tmp_path)).remember(home)
    study = find_study("hatexplain", home).study
    assert (study.corpus.data_dir, study.encoders) == (tmp_path, ["sentence-transformers/all-MiniLM-L6-v2"])
