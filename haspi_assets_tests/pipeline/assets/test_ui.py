"""Dagster's UI in a real browser."""

import subprocess
from pathlib import Path

import dagster as dg
import pytest
from playwright.sync_api import expect

from haspi_assets_tests.pipeline.assets.dagster_view import age_at_most, scored_posts, write_scores_study
from haspi_assets_tests.processes import running, serving_ui, wait_for
from haspi_assets_tests.support import COMMAND, HOSTILE, planned, write_study
from resources.instance import open_instance
from warehouse.home import Home

pytestmark = pytest.mark.slow
ARM = "comments/google_bert_uncased_L_2_H_128_A_2/linear"


def test_the_ui_shows_graph_metadata_and_checks_and_its_button_builds_an_asset(cli, plain_workspace, page):
    assert cli("run", "study.yaml").status == 0
    (plain_workspace / "warehouse.py").write_text("raise SystemExit('the user\\'s module was imported')")
    write_study(plain_workspace, arms={"linear": {"method": "frozen", "d": 0.3}})
    alerts = []
    page.on("dialog", lambda dialog: alerts.append(dialog.message))
    with serving_ui("study.yaml") as (address, link):
        page.goto(link)
        expect(page.get_by_text("comments__linear").first).to_be_visible()
        expect(page.get_by_text("ecthr")).to_have_count(0)
        page.goto(f"{address}/locations/__repository__@haspi_assets/asset-groups/comments__linear/list")
        for stage in ("head", "predictions", "fairness"):
            expect(page.get_by_text(stage).first).to_be_visible()

        page.goto(f"{address}/assets/comments/splits/test")
        for text in HOSTILE[:4]:
            expect(page.get_by_text(text, exact=True).first).to_be_visible()
        page.goto(f"{address}/assets/{ARM}/attributions")
        page.get_by_role("row", name="examples").get_by_text("Show Markdown").click()
        expect(page.get_by_alt_text("examples")).not_to_have_js_property("naturalWidth", 0)

        page.goto(f"{address}/assets/comments/groups?view=checks")
        expect(page.get_by_text("at least 10 documents in and outside each group", exact=True)).to_be_visible()
        expect(page.get_by_text(HOSTILE[0]).first).to_be_visible()

        page.goto(f"{address}/assets/{ARM}/head?view=checks")
        page.get_by_text("up_to_date").first.click()
        wait_for(
            lambda: page.reload() and not page.wait_for_timeout(4000) and page.get_by_text("setting changed: d").count()
        )
        page.goto(f"{address}/runs")
        expect(page.get_by_text("build_comments").first).to_be_visible()

        assert "linear/head" in planned(cli("plan", "study.yaml").out)
        page.goto(f"{address}/assets/{ARM}/head")
        page.get_by_role("button", name="Materialize").first.click()
        # Waiting through the page, whose requests stand still while Playwright is not being called.
        wait_for(lambda: page.wait_for_timeout(3000) or "linear/head" not in planned(cli("plan", "study.yaml").out))
    assert not alerts


def test_the_ui_builds_an_edited_study_without_a_reload_and_terminates_a_command(cli, tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HASPI_SENSOR_SECONDS", "5")
    scored_posts().assign(body="text").to_csv("posts.csv", index=False)
    write_scores_study()
    assert cli("run", "study.yaml").status == 0

    def ended(runs):
        def is_over():
            page.wait_for_timeout(1000)
            return instance.get_runs_count() == runs and instance.get_runs(limit=1)[0].is_finished

        wait_for(is_over)
        return instance.get_runs(limit=1)[0].status

    with open_instance(Home.at()) as instance, serving_ui() as (address, _):
        for runs, expectations in enumerate(
            [[age_at_most(99), age_at_most(80)], [age_at_most(99) | {"type": "expect_column_max_to_be_between"}]], 2
        ):
            page.goto(f"{address}/assets/posts/expectations")
            expect(button := page.get_by_role("button", name="Materialize").first).to_be_enabled()
            write_scores_study(expectations=expectations)
            button.click()
            assert ended(runs) == dg.DagsterRunStatus.SUCCESS
        page.goto(f"{address}/assets/posts/plan?view=checks")
        page.get_by_text("follows_study_file").first.click()
        expect(page.get_by_text("Changed: posts/expectations").first).to_be_visible()

        write_scores_study(threshold=0.6)
        page.goto(f"{address}/assets/posts/plan")
        why = page.get_by_text("setting changed: threshold")
        wait_for(lambda: page.reload() and not page.wait_for_timeout(4000) and why.count())

        Path("slow.py").write_text("import time\ndef score(texts):\n    open('begun', 'w')\n    time.sleep(300)\n")
        slow = ["--set", "corpus.text=body", "--set", "arms.slow={method: python, function: 'slow.py:score'}"]
        with running([COMMAND, "run", "study.yaml", *slow], stderr=subprocess.PIPE) as command:
            wait_for(Path("begun").exists)
            page.goto(f"{address}/runs/{instance.get_runs(limit=1)[0].run_id}")
            page.get_by_role("button", name="Terminate").first.click()
            page.get_by_role("button", name="Terminate 1 run").click()
            expect(page.get_by_text("Successfully requested termination")).to_be_visible()
            assert ended(4) == dg.DagsterRunStatus.CANCELED
            assert command.wait(30) == 130
