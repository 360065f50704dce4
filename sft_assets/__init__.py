"""Raw chat and text datasets in, checked training files out.

    tokenizer ─┐
               ├─▶ tokens[source] ─▶ <dataset>/mix ─▶ <dataset>/<format> ─▶ <dataset>/published
    raw[source]┘

The names below are the public interface. They load on first use, so importing the package is free.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sft_assets.chat.encoder import ChatEncoder
    from sft_assets.core.errors import RowRejected
    from sft_assets.defs.component import RecipeComponent
    from sft_assets.defs.graph import build_definitions
    from sft_assets.formats.dataset import open_dataset
    from sft_assets.pipeline.run import build

__all__ = ["ChatEncoder", "RecipeComponent", "RowRejected", "build", "build_definitions", "open_dataset"]

_MODULES = {
    "ChatEncoder": "chat.encoder",
    "RecipeComponent": "defs.component",
    "RowRejected": "core.errors",
    "build": "pipeline.run",
    "build_definitions": "defs.graph",
    "open_dataset": "formats.dataset",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    """Returns the names that load on first use too. It is how `dg` finds the component."""
    return sorted({*globals(), *__all__})
