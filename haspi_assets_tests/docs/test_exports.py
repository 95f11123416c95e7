"""Everything that the package exports documents its parameters and its result, with an example that runs."""

import ast
import doctest
import inspect
import json
from collections import Counter
from pathlib import Path

import pytest

import haspi_assets
from haspi_assets_tests.support import ROOT


def undocumented(function):
    text, parameters = inspect.getdoc(function) or "", inspect.signature(function).parameters
    wanted = ["Returns:", *(f"    {name}: " for name in parameters if name != "self")]
    return [(function.__name__, part.strip()) for part in wanted if part not in text]


@pytest.mark.parametrize("name", haspi_assets.__all__)
def test_each_parameter_attribute_and_result_is_documented(name):
    exported = getattr(haspi_assets, name)
    if not inspect.isclass(exported):
        assert undocumented(exported) == []
        return
    public = {key: member for key, member in vars(exported).items() if not key.startswith(("_", "model_"))}
    methods = [] if name == "Study" else list(filter(inspect.isfunction, public.values()))  # a Study is offered as data
    assert [lack for method in methods for lack in undocumented(method)] == []
    attributes = [key for key in inspect.get_annotations(exported) if not key.startswith("_")]
    assert [key for key in attributes if f"    {key}: " not in inspect.getdoc(exported)] == []


def test_the_examples_run(workspace):
    Path("study.yaml").rename("comments.yaml")
    assert json.loads(Path("comments.yaml").read_bytes())["name"] == "comments"
    for name in sorted(haspi_assets.__all__, key=lambda name: name == "run_study"):  # it adds a requirement
        example = doctest.DocTestParser().get_doctest(inspect.getdoc(getattr(haspi_assets, name)), {}, name, None, 0)
        results = doctest.DocTestRunner().run(example)
        assert results.attempted and not results.failed, name


def test_no_two_classes_share_a_name():
    sources = (
        path
        for package in ("haspi_assets", "sensors", "resources", "warehouse")
        for path in (ROOT / package).rglob("*.py")
    )
    names = Counter(
        node.name
        for path in sources
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    )
    del names["Head"]  # one interface, which each learned head implements
    assert [name for name, count in names.items() if count > 1] == []
