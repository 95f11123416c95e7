"""A step frees the card before it gives up the pool's slot. The card is a stand-in."""

import weakref
from contextlib import nullcontext

import pytest
import torch

from haspi_assets.errors import CellError
from haspi_assets.pipeline.engine.building import Result
from haspi_assets.pipeline.steps.encoded import Features
from haspi_assets_tests.support import built_cell, comments, planner_of, write_study
from resources.gpu import Placement


@pytest.mark.parametrize(("device", "fails"), [("cuda:1", False), ("mps", False), ("cuda", True)])
def test_the_model_is_gone_when_the_cache_is_emptied(device, fails, tmp_path, monkeypatch):
    models, alive_when_emptied = [], []

    def run_model():
        model = torch.nn.Linear(1, 1)
        model.cycle = [model]
        models.append(weakref.ref(model))
        if fails:
            raise RuntimeError("a kernel failed")

    def build(step, build):
        try:
            run_model()
        except RuntimeError as error:
            raise CellError("the step failed") from error
        return Result()

    monkeypatch.setattr(Features, "build", build)
    backend = torch.mps if device == "mps" else torch.cuda
    monkeypatch.setattr(backend, "empty_cache", lambda: alive_when_emptied.append(models[0]() is not None))
    planner = planner_of(write_study(tmp_path, comments(40), groups={}))
    planner.placement = Placement(device, "fp32", 1)
    with pytest.raises(CellError, match="the step failed") if fails else nullcontext():
        built_cell(planner, "features")
    assert alive_when_emptied == [False]
