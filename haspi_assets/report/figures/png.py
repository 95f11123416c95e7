"""Rendering a chart as a PNG with vl-convert, which runs Vega in V8."""

import json
import logging
import os
import struct
import subprocess
import sys
import zlib
from functools import lru_cache

from haspi_assets.report.figures.layers import Chart
from haspi_assets.report.look import CHART_CONFIG

# vl-convert brings this font, so a host without fonts still draws text. Nothing reads a picture's ARIA labels.
_CONFIG = CHART_CONFIG | {"font": "Liberation Sans", "background": "white", "padding": 10, "aria": False}
_RENDER_FROM_STDIN = """
import resource, sys, vl_convert
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
sys.stdout.buffer.write(vl_convert.vegalite_to_png(sys.stdin.read(), allowed_base_urls=[]))
"""
_process_with_v8: int | None = None


def to_png(chart: Chart) -> bytes | None:
    """Render the chart, or warn and return None on a host where V8 cannot start. A chart can load no URL."""
    return _cached_png(json.dumps(chart | {"config": _CONFIG}, allow_nan=False))


@lru_cache(maxsize=256)  # cells of different seeds and arms often have the same plot
def _cached_png(specification: str) -> bytes | None:
    png = _render(specification)
    return _recompressed(png) if png else None


def _render(specification: str) -> bytes | None:
    global _process_with_v8
    # V8's thread does not survive a fork, so a child of a process that has drawn would wait for it for ever.
    if _process_with_v8 not in (None, os.getpid()) or _is_address_space_capped():
        return _render_in_new_process(specification)
    import vl_convert

    _process_with_v8 = os.getpid()
    return vl_convert.vegalite_to_png(specification, allowed_base_urls=[])


def _is_address_space_capped() -> bool:
    """V8 reserves over 64 GB of addresses as it starts, and aborts its whole process if `ulimit -v` refuses them."""
    if sys.platform == "win32":
        return False
    import resource

    return resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY


def _render_in_new_process(specification: str) -> bytes | None:
    command = [sys.executable, "-P", "-c", _RENDER_FROM_STDIN]
    finished = subprocess.run(command, input=specification.encode(), capture_output=True)
    if finished.returncode == 0:
        return finished.stdout
    logging.getLogger(__name__).warning(
        "A plot for Dagster's UI is left out, as vl-convert failed. It needs `ulimit -v` to be unlimited or over 70 GB."
    )
    return None


def _recompressed(png: bytes) -> bytes:
    """Halve the size of vl-convert's lightly compressed PNG, since Dagster's event log keeps a copy of each."""
    start = end = png.index(b"IDAT") - 4  # a chunk is its length, its type, its data and a checksum
    compressed = b""
    while png[end + 4 : end + 8] == b"IDAT":
        (length,) = struct.unpack_from(">I", png, end)
        compressed += png[end + 8 : end + 8 + length]
        end += length + 12
    pixels = zlib.compress(zlib.decompress(compressed), level=3)
    chunk = b"IDAT" + pixels
    return png[:start] + struct.pack(">I", len(pixels)) + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[end:]
