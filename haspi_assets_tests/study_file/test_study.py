import re

import pytest

from haspi_assets import InputError, load_study
from haspi_assets.pipeline.steps.graph import steps_of
from haspi_assets.study_file.loading import BUILT_IN, command_line_overrides
from haspi_assets.study_file.registry import find_study
from haspi_assets_tests.support import write_study
from warehouse.home import Home


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("encoder=[x]", "unknown key 'encoder'. Did you mean 'encoders'"),
        ("corpus.lables=[x]", "corpus: unknown key 'lables'. Did you mean 'labels'"),
        ("arms.linear.haed=mean", "arms.linear: unknown key 'haed'. Did you mean 'head'"),
        ("arms.linear.head=max", "arms.linear.head: there is no head 'max'"),
        ("corpus.text=null", "`text` is missing"),
        ("arms=null", "`arms` is missing"),
        ("encoders=null", "arms.linear needs an encoder"),
        ("reference=liner", "Did you mean 'linear'"),
        ("groups.x.keywords=ethnicty", "Did you mean 'ethnicity'"),
        ("groups.team.keywords=[a]", "either `column`"),
        ("evaluate.test.path=x.csv", "distinct names"),
        ("evaluate.more={path: x.csv, labels: [toxik]}", "Did you mean 'toxic'"),
        ("arms.x={method: tune}", "arms.x: there is no method 'tune'"),
        ("arms.x={epochs: 1}", "arms.x: `method` is missing"),
        ("arms.x={method: finetune, lambdas: [1]}", "`lambdas` has no effect without `pairs`"),
        ("arms.x={method: finetune, pairs: smc}", "arms.x.pairs: there is no pair set 'smc'"),
        ("arms.x={method: finetune, pairs: [kind]}", "'kind' is no pair"),
        ("arms.x={method: finetune, pairs: scm, lambdas: [-1]}", "arms.x.lambdas: Input should be greater"),
        ("arms.x={method: finetune, pairs: scm, instance_weighting: true}", "set `match`"),
        ("finetune.epoch=1", "finetune: unknown key 'epoch'. Did you mean 'epochs'"),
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
    heads = [node for node in steps_of(load_study(write_study(tmp_path, encoders=names))) if node.is_model]
    assert len({node.place.key for node in heads}) == len(names)
    assert all(re.fullmatch(r"[A-Za-z0-9_]+", part) for node in heads for part in node.place.key)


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


def test_spellings_of_one_lambda_are_one_partition(tmp_path):
    arm = "arms.scm={method: finetune, pairs: scm, lambdas: [0.10, 1e-1, 0.1, '0.100', 1.0, 0]}"
    steps = steps_of(load_study(write_study(tmp_path), command_line_overrides([arm])))
    [checkpoint] = (node for node in steps if node.kind == "checkpoint")
    assert [cell.partition_key for cell in checkpoint.cells()] == ["0|42", "0.1|42", "1|42"]


def test_the_published_studies_have_their_arms_and_train_each_baseline_once_a_seed():
    def models(name):
        return {
            (node.place.encoder, node.place.arm): len(node.cells())
            for node in steps_of(load_study(name))
            if node.is_model
        }

    swept = ["scm", "shuffled", "gender_pairs", "ethnicity_pairs", "scm_weighted", "scm_standalone"]
    assert {arm: count for (_, arm), count in models("ecthr").items()} == {"baseline": 5} | dict.fromkeys(swept, 20)
    assert sorted(models("ecthr-encoders").values()) == [3, 3, 12, 12]


def test_the_scm_study_can_be_pointed_at_another_corpus(tmp_path):
    (tmp_path / "mine.yaml").write_text(
        "name: mine\nextends: ecthr\ncorpus: {path: a.csv, text: body, labels: [toxic]}\nfinetune: {epochs: 1}"
    )
    study = load_study(tmp_path / "mine.yaml")
    assert (study.corpus.source, study.fairness.reliable_labels) == (None, None)
    assert {arm.epochs for arm in study.arms.values()} == {1}
    assert (study.arms["scm"].match, study.arms["scm_standalone"].match) == ("word_piece", "standalone")


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(100))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BOMB, "with its aliases expanded"),
        ("name: " + "[" * 2000 + "]" * 2000, "50 levels"),
        (CHAIN, "50 levels"),
        ("arms: &own {linear: *own}", "inside its own anchor"),
    ],
    ids=["aliases", "brackets", "a chain", "a cycle"],
)
def test_yaml_that_would_grow_without_end_is_refused(cli, tmp_path, text, message):
    (tmp_path / "study.yaml").write_text(text)
    for arguments in ([tmp_path / "study.yaml"], ["demo", "--set", f"description={text}"]):
        stopped = cli("plan", *arguments)
        assert (stopped.status, message in stopped.err) == (2, True)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("2020-13-45", ", line 2: .*'2020-13-45' is not a usable timestamp"),
        ("!!int x", ", line 2: .*'x' is not a usable int"),
        ("!!bool x", ", line 2: .*'x' is not a usable bool"),
        ("9" * 5000, ", line 2: .*not a usable int"),
        ("0x" + "f" * 5000, ", line 2: .*not a usable int"),
        ("{[a, {b: c}]: 1}", ", line 2: .*a key is a list or a mapping"),
        ("{<<: {[a, {b: c}]: 1}}", ", line 2: .*a key is a list or a mapping"),
        (r'"a\ud800b"', ", line 2: .*lone surrogate"),
        (r'"\UFFFFFFFF"', ".*not valid YAML"),
        ("!!omap [a: 1, a: 2]", ".*not valid YAML"),
    ],
    ids=lambda value: value[:12],
)
def test_damaged_yaml_is_refused_with_its_place(tmp_path, value, message):
    (tmp_path / "study.yaml").write_text(f"extends: demo\ndescription: {value}\n")
    with pytest.raises(InputError, match=rf"study\.yaml{message}"):
        load_study(tmp_path / "study.yaml")


def test_an_emoji_escaped_as_json_does_is_one_character(tmp_path):
    (tmp_path / "study.yaml").write_text(r'{"name": "mine", "extends": "demo", "description": "\ud83d\ude00"}')
    assert load_study(tmp_path / "study.yaml").description == "😀"


def test_ordinary_anchors_work(tmp_path):
    arms = "arms:\n  a: &head {method: frozen, d: 2}\n  b: {<<: *head, c: 3}\n"
    (tmp_path / "study.yaml").write_text(f"name: mine\nextends: demo\n{arms}")
    arm = load_study(tmp_path / "study.yaml").arms["b"]
    assert (arm.c, arm.d) == (3, 2)
