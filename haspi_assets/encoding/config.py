"""A Hugging Face model's configuration."""

from pathlib import Path
from typing import Any


def load_config(folder: Path) -> Any:
    import transformers

    given, _ = transformers.PreTrainedConfig.get_config_dict(folder)
    # Early models, deepset/gbert-base among them, name their class but no `model_type`, which AutoConfig needs.
    architecture = next(iter(given.get("architectures") or []), "")
    if "model_type" not in given and hasattr(transformers, architecture):
        return getattr(transformers, architecture).config_class.from_pretrained(folder)
    return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
