"""For a head that is no sum over tokens: the exact shares of the linear head that is nearest to it on train."""

from collections.abc import Sequence

from haspi_assets.encoding.tokens import Tokens
from haspi_assets.explain.engine import Engine
from haspi_assets.explain.exact import head_shares
from haspi_assets.explain.explanation import Explanation
from haspi_assets.explain.options import Options, require_own


def best_additive(engine: Engine, documents: Sequence[Tokens], options: Options) -> list[Explanation]:
    require_own("best_additive", engine.classifier.own_explainer)
    return head_shares(engine, documents)
