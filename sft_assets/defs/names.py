"""What a recipe's definitions are called. Each name holds the key prefix, so that recipes can share a project."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import dagster as dg

from sft_assets.core.errors import UserError


@dataclass(frozen=True)
class Names:
    prefix: tuple[str, ...] = ()

    @classmethod
    def under(cls, key_prefix: str | Sequence[str] | None) -> "Names":
        """Returns the names under `sft`, or under `team/sft`, which is also `["team", "sft"]`."""
        parts = key_prefix.split("/") if isinstance(key_prefix, str) else list(key_prefix or ())
        if not all(isinstance(part, str) and re.fullmatch(r"[A-Za-z0-9_-]+", part) for part in parts):
            raise UserError(
                f"key_prefix: {key_prefix!r} can't begin an asset key. "
                "Use letters, digits, `_` and `-`, with `/` between the parts."
            )
        return cls(tuple(parts))

    def key(self, *path: str) -> dg.AssetKey:
        return dg.AssetKey([*self.prefix, *path])

    def path_of(self, key: dg.AssetKey) -> list[str]:
        """Returns the parts of one of these keys that follow the prefix."""
        return list(key.path[len(self.prefix) :])

    @property
    def raw(self) -> dg.AssetKey:
        return self.key("raw")

    @property
    def benchmarks(self) -> dg.AssetKey:
        return self.key("benchmarks")

    def tokenizer(self, tokenizer_name: str | None) -> dg.AssetKey:
        return self.key(tokenizer_name, "tokenizer") if tokenizer_name else self.key("tokenizer")

    def tokens(self, tokenizer_name: str | None) -> dg.AssetKey:
        """Returns the key of a tokenizer's tokens. No dataset has such a step, so a dataset may have the same name."""
        return self.key(tokenizer_name, "tokens") if tokenizer_name else self.key("tokens")

    def group(self, name: str) -> str:
        return "/".join([*self.prefix, name]).replace("-", "_")

    def unique(self, name: str) -> str:
        """Returns the name of a job, a schedule or a resource, with the prefix at its end."""
        return "__".join([name, *self.prefix]).replace("-", "_")

    @property
    def job(self) -> str:
        return self.unique("sft_assets_build")

    @property
    def schedule(self) -> str:
        return self.unique("sft_assets_backfill")

    def io_manager(self, step: str) -> str:
        return self.unique(f"sft_assets_{step}_io")
