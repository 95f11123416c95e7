"""One seed of the attention head on cached states of BERT-base's width, in fp32 and as many as HateXplain has."""

import resource
import tempfile
import time
from pathlib import Path

import numpy as np

from haspi_assets.encoding.state_cache import StateCache
from haspi_assets.models.frozen.network import Definition
from haspi_assets.models.frozen.network_training import Schedule, fit_network

DOCUMENTS, WIDTH = 15_383, 768


def main() -> None:
    generator = np.random.default_rng(0)
    lengths = generator.gamma(3.2, 8.7, DOCUMENTS).clip(2, 126).astype(int) + 2
    with tempfile.TemporaryDirectory() as folder:
        cache = StateCache(Path(folder))
        for start in range(0, DOCUMENTS, 1000):
            states = [generator.random((length, WIDTH), np.float32) for length in lengths[start : start + 1000]]
            cache.write_chunk(start, states, bf16=False)
        truth = generator.random((DOCUMENTS, 1)) < 0.6
        start = time.perf_counter()
        fit_network(Definition.of("attention", {}, None), cache, np.arange(DOCUMENTS), truth, Schedule(), 0)
        seconds = time.perf_counter() - start
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{lengths.sum():,} synthetic token states: {seconds:.0f} s a seed, {gigabytes:.1f} GB with the mapped cache")


if __name__ == "__main__":
    main()
