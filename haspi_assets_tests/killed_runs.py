"""Runs the command line once for each kind of step, and has each run kill itself in the middle of that step."""

import os
import signal
import sys

import transformers.models.bert.modeling_bert  # noqa: F401 (imported once, before the forks)

import haspi_assets.pipeline.steps  # noqa: F401 (defines the kinds of step)
from haspi_assets import cli
from haspi_assets.encoding import feature_cache, features
from haspi_assets.models.finetune import epochs
from haspi_assets.pipeline.engine.step import Step
from haspi_assets.report.formats import html
from warehouse import history, loading

features.CHUNK_DOCUMENTS = 64
INSIDE = {
    "features": (feature_cache.FeatureCache, "write_chunk"),
    "checkpoint": (epochs, "_save"),
    "ledger": (history, "advance"),
    "warehouse": (loading, "_insert_rows"),
    "report": (html, "render"),
}


def then_die(function):
    def wrapped(*arguments):
        function(*arguments)
        os.kill(os.getpid(), signal.SIGKILL)

    return wrapped


def run_until(kind):
    if kind in INSIDE:
        owner, name = INSIDE[kind]
        setattr(owner, name, then_die(getattr(owner, name)))
    elif kind != "end":
        for step in (own for own in Step.subclasses if own.kind == kind):
            step.build = then_die(step.build)
    cli.main()


if __name__ == "__main__":
    kinds, sys.argv = sys.argv[1].split(), ["haspi-assets", *sys.argv[2:]]
    for kind in [*kinds, "end"]:
        if (child := os.fork()) == 0:
            run_until(kind)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status == (0 if kind == "end" else -signal.SIGKILL), (kind, status)
