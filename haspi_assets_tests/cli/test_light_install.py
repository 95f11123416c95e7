"""The light install, in a new environment outside the checkout. All data is synthetic."""

import json
import shutil
import subprocess
import sys
import tomllib

import pytest

from haspi_assets.report.formats import SUFFIXES
from haspi_assets_tests.in_memory.test_audit import FRAME
from haspi_assets_tests.support import ROOT, shipped_copy

AUDIT = ["audit", "t.csv", "--truth", "y", "--predicted", "p", "--predicted", "q", "--group", "g", "--text", "t"]
NEEDING_MORE = [
    AUDIT,
    ["run", "demo"],
    ["plan", "demo"],
    ["ui"],
    ["gc"],
    ["explain", "demo", "a text"],
    ["export", "demo"],
    ["bundle", "demo", "--out", "demo.zip"],
    ["repeat", "demo.zip"],
]
IN_PYTHON = """
import pandas as pd
from haspi_assets import *

frame = pd.read_csv("t.csv").assign(t=lambda rows: rows["t"] + " 这是一个句子")
result = audit(frame, truth="y", text="t", model=lambda texts: [len(text) % 3 / 2 for text in texts], slices=True)
print(len(result.findings), len(result._repr_html_()) > 0, load_study("demo").name)
for call in (lambda: run_study("demo"), lambda: load_classifier("demo"), lambda: fit_chi2_head([[0], [1]], [0, 1])):
    try:
        call()
    except InputError as error:
        print(error)
"""


def test_it_asks_for_the_versions_that_the_full_install_does():
    full, light = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"] for folder in (ROOT, ROOT / "packaging/light")
    )
    assert set(light["dependencies"]) < set(full["dependencies"])
    assert [light[key] for key in ("requires-python", "scripts")] == [full["requires-python"], full["scripts"]]


@pytest.mark.slow
def test_it_audits_from_a_wheel_and_from_git_and_names_the_install_that_has_more(tmp_path, monkeypatch):
    source, environment = shipped_copy(tmp_path / "source"), tmp_path / "environment"
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    FRAME.to_csv("t.csv", index=False)
    subprocess.run([sys.executable, "-m", "venv", environment], check=True)

    def run(program, *arguments, status=0):
        finished = subprocess.run([environment / "bin" / program, *arguments], capture_output=True, text=True)
        assert finished.returncode == status, finished.stderr
        return finished.stdout + finished.stderr

    run("pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source / "packaging" / "light")
    run("pip", "install", "--constraint", ROOT / "constraints.txt", *tmp_path.glob("*.whl"))
    installed = {package["name"].lower() for package in json.loads(run("pip", "list", "--format=json").splitlines()[0])}
    assert not installed & {"torch", "jax", "dagster", "great-expectations", "great_expectations", "transformers"}
    files = [path for path in environment.rglob("*") if path.is_file() and not path.is_symlink()]
    assert sum(path.stat().st_size for path in files) <= 0.8e9
    from_wheel = run("haspi-assets", *AUDIT, "--slices", "--out", "audit.md")

    run("pip", "uninstall", "--yes", "haspi-assets-light")
    run("pip", "install", f"git+{source.as_uri()}#subdirectory=packaging/light")
    shutil.rmtree(source)
    assert run("haspi-assets", *AUDIT, "--slices", "--out", "audit.md") == from_wheel
    assert "Harmed: ‘q’ has more false alarms on y for “a”" in from_wheel
    for suffix in SUFFIXES.values():
        run("haspi-assets", *AUDIT, "--require", "fpr_gap<=0.01", "--out", f"gate{suffix}", status=3)
        assert (tmp_path / f"gate{suffix}").stat().st_size > 500
    log = ["log.csv", "--id", "id", "--predicted", "p", "--group", "g"]
    FRAME.reset_index(names="id").to_csv("log.csv", index=False)
    run("haspi-assets", "sample", *log, "--budget", "100")
    sampled = run(
        "haspi-assets", "audit", *log, "--sample", "to-label.design.json", "--truth", "y", "--out", "log.html"
    )
    assert f"100 of {len(FRAME):,} rows are labelled" in sampled
    assert run("haspi-assets", "--version").startswith("haspi-assets 0.")
    for arguments in NEEDING_MORE:
        assert "The full install has it" in run("haspi-assets", *arguments, status=2), arguments
    audited, *refusals = run("python", "-c", IN_PYTHON).splitlines()[:4]
    assert audited.endswith("True demo")
    assert ["The full install has it" in refusal for refusal in refusals] == [True] * 3
    assert not (tmp_path / "haspi-home").exists()
