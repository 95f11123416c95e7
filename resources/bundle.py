"""The resources of one home, together."""

import os
from dataclasses import dataclass

from resources.encoders import EncoderStore
from resources.gpu import Gpu
from resources.warehouse import Warehouse
from warehouse.home import Home


@dataclass(frozen=True)
class Resources:
    """The resources of one home. Each field is named after the resource's key in Dagster."""

    warehouse: Warehouse
    encoders: EncoderStore
    gpu: Gpu

    @classmethod
    def of(cls, home: Home, device: str | None = None, *, need_hub: bool = False) -> "Resources":
        return cls(
            Warehouse(home_dir=str(home.path)),
            EncoderStore(cache_dir=str(home.checksums), need_hub=need_hub),
            Gpu(device=device or os.environ.get("HASPI_DEVICE") or "auto"),
        )
