"""The colours and Vega-Lite settings that the report's page and the plots in Dagster's UI share.

Colours are mid-tones that stand out on white and on black, and each goes with a shape, a dash or a word.
"""

from typing import Any

ORANGE, BLUE, GREY = "#D55E00", "#2E86C1", "#888888"
_TEXT = {"labelColor": "currentColor", "titleColor": "currentColor", "labelFontSize": 12, "titleFontSize": 12}
CHART_CONFIG: dict[str, Any] = {
    "view": {"stroke": None},
    "axis": {"gridColor": GREY, "gridOpacity": 0.2, "titleFontWeight": "normal", **_TEXT},
    "legend": _TEXT,
}
