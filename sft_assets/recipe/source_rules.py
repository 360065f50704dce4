"""The keys of a source that filter and edit its rows. docs/reference/filters.md describes them."""

import hashlib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, model_validator

from sft_assets.core.errors import UserError, suggest
from sft_assets.core.paths import stat_of_file
from sft_assets.recipe.section import Section, Strings, not_empty

MATCHED_ROLES = ("system", "user", "assistant", "tool", "reasoning", "text", "any")


class SystemPrompt(Section):
    text: str | None
    mode: Literal["replace", "if_missing", "prepend"] = "replace"

    @model_validator(mode="after")
    def _has_something_to_prepend(self) -> Self:
        if self.mode == "prepend" and not self.text:
            raise ValueError("`mode: prepend` needs a text.")
        return self


def _as_system_prompt(value: Any) -> Any:
    return {"text": value} if isinstance(value, str | None) else value


def _check_function(name: str) -> str:
    path, _, function = name.rpartition(":")
    if not (path.endswith(".py") and function.isidentifier()) or "://" in path:
        raise ValueError("name a local Python file and a function in it, such as `hooks.py:clean`.")
    return name


def _check_patterns(patterns: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    for role, own in patterns.items():
        if role not in MATCHED_ROLES:
            raise ValueError(f"`{role}` is no role. {suggest(role, MATCHED_ROLES)}")
        if not all(not_empty(own)):
            raise ValueError(f"a pattern for `{role}` is empty, and would match every row.")
        if any("\b" in pattern for pattern in own):
            raise ValueError(
                f"a pattern for `{role}` has a backspace, which is what \\b means in double quotes. "
                "Put the pattern in single quotes."
            )
    return patterns


def _check_replacements(replacements: dict[str, str]) -> dict[str, str]:
    if "" in replacements:
        raise ValueError("the text to replace is empty.")
    return replacements


_Code = Annotated[str, Field(min_length=1)]
_System = Annotated[SystemPrompt, BeforeValidator(_as_system_prompt, json_schema_input_type=SystemPrompt | str | None)]


class SourceRules(Section):
    """What is done to a source's rows, in the order of these keys."""

    transform: Annotated[str, AfterValidator(_check_function)] | None = None
    where: _Code | None = None
    prompt_template: _Code | None = None
    completion_template: _Code | None = None
    drop_matching: Annotated[dict[str, Strings], AfterValidator(_check_patterns)] = {}
    replace: Annotated[dict[str, str], AfterValidator(_check_replacements)] = {}
    system: _System = SystemPrompt(text=None, mode="if_missing")  # which does nothing, where null would remove
    tools_format: Literal["openai"] | None = None

    _pinned_code: bytes | None = PrivateAttr(None)

    @property
    def rule_keys(self) -> list[str]:
        """Returns those of these keys that are set."""
        return [key for key, field in SourceRules.model_fields.items() if getattr(self, key) != field.default]

    @property
    def transform_code(self) -> bytes:
        """Returns the bytes of the file that `transform` names: as they were pinned, or else as they are now."""
        if self._pinned_code is not None:
            return self._pinned_code
        path = str(self.transform).rpartition(":")[0]
        try:
            stat_of_file(Path(path))
            return Path(path).read_bytes()
        except OSError as error:
            raise UserError(f"`transform` names {path}, which can't be read: {error.strerror}.") from None

    @property
    def transform_identity(self) -> dict[str, str]:
        """Returns what stands for `transform` in a fingerprint: its function and its bytes, wherever its file is."""
        if not self.transform:
            return {}
        return {"transform": f"{hashlib.sha256(self.transform_code).hexdigest()}:{self.transform.rpartition(':')[2]}"}

    def with_code_pinned(self) -> Self:
        """Returns the same keys with the code of `transform`, so that every worker runs what was fingerprinted."""
        if not self.transform:
            return self
        pinned = self.model_copy()
        pinned._pinned_code = self.transform_code
        return pinned
