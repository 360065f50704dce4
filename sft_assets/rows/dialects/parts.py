"""Content as a list of parts: OpenAI's, Anthropic's, Mistral's, LLaMA-Factory's, axolotl's and torchtune's."""

from typing import Any, TypeGuard

from msgspec.structs import replace

from sft_assets.core.errors import RowRejected
from sft_assets.core.notes import ignorable
from sft_assets.recipe.source import ChatOptions, Role
from sft_assets.rows.conversation import ToolCall
from sft_assets.rows.dialects import flags, harmony
from sft_assets.rows.dialects.empty import check_really_empty
from sft_assets.rows.dialects.fields import (
    Row,
    as_json_text,
    as_text,
    first_filled,
    first_present,
    from_json,
    lower_keys,
)
from sft_assets.rows.dialects.pieces import Piece, aside_if_known, join
from sft_assets.rows.dialects.tools import read_calls

_TEXT_KEYS = ("text", "value", "content")
_TEXT_TYPES = ("text", "input_text", "output_text", "refusal")
_REASONING_TYPES = ("thinking", "reasoning", "reasoning_text", "summary_text")
_MEDIA = ("image", "audio", "video", "document", "file")
_MEDIA_TYPES = ("image", "image_url", "audio", "audio_url", "input_audio", "video", "video_url")

REDACTED_REASONING = ignorable(
    "redacted_reasoning",
    "reasoning is encrypted, as {subject}, so its answer is trained without it",
    "No key reads it.",
)
CITATION = ignorable("citation", "a part of type {subject} cites a source, and is left out", "No key reads it.")
_PASSED_OVER = {"redacted_thinking": REDACTED_REASONING, "reference": CITATION, "tool_reference": CITATION}


def read_parts(parts: list[Any], role: Role, where: str, options: ChatOptions) -> tuple[list[Piece], list[Piece]]:
    """Returns the pieces of a message, and apart from them the tool results that it carries."""
    pieces: list[Piece] = []
    results: list[Piece] = []
    for part in parts:
        if isinstance(part, str):
            pieces.append(Piece(role, part))
            continue
        if not isinstance(part, dict):
            raise RowRejected("bad_message", f"a part of {where} should be an object, not {part!r:.60}")
        fields = lower_keys(part)
        kind = _type_of(fields)
        if kind in _PASSED_OVER:
            set_aside = aside_if_known(part, "data", "reference_ids", "tool", "title", "url", "favicon", "description")
            pieces.append(Piece(role, notes=(_PASSED_OVER[kind].about(kind),), set_aside=set_aside))
        elif kind in harmony.SETTINGS_TYPES:
            pieces.append(harmony.read_settings(part, role, where))
        elif kind == "tool_result":
            results.append(flags.with_flags(_read_result(fields, where, options), fields, where))
        else:
            for piece in _read_part(fields, kind, role, where, options):
                pieces.append(flags.with_flags(piece, fields, where))
    return pieces, results


def read_reasoning(value: Any, role: Role, where: str, options: ChatOptions) -> list[Piece]:
    """Reads reasoning that is a string, or itself a list of parts."""
    if not isinstance(value, list):
        return [Piece(role, reasoning=as_text(value, f"the reasoning of {where}"))]
    pieces, results = read_parts(value, role, where, options)
    if results:
        raise RowRejected("bad_message", f"the reasoning of {where} holds a tool's result")
    return [replace(piece, content="", reasoning=piece.reasoning + piece.content, untrained=()) for piece in pieces]


def _type_of(part: Row) -> str:
    """Returns a part's type. One without is known by its key, among those that Parquet hasn't filled with null."""
    if part.get("type"):
        return str(part["type"])
    keys = [key for key, value in part.items() if value is not None and key not in flags.KEYS] or list(part)
    return next(iter(keys), "None")


def _read_part(part: Row, kind: str, role: Role, where: str, options: ChatOptions) -> list[Piece]:
    if kind in ("tool_use", "tool_call"):
        return [Piece(role, tool_calls=_read_call_part(part, kind))]
    if kind not in (*_TEXT_TYPES, *_REASONING_TYPES, *_own_key(options)):
        if any(medium in kind for medium in _MEDIA):
            raise RowRejected("multimodal", f"{where} has a part of type {kind:.40}; only text is supported")
        raise RowRejected("bad_message", f"{where} has a part of the unknown type {kind!r:.40}")

    value = first_filled(part, *_own_key(options), kind, *_TEXT_KEYS)
    if not (value.strip() if isinstance(value, str) else value):
        what = f"a part of {where}"
        check_really_empty(part, what, options, lambda other: _read_part(part, kind, role, where, other))
    if kind in _REASONING_TYPES:
        return read_reasoning(value, role, where, options)
    if isinstance(value, dict) and "value" in value:  # OpenAI's threads keep it beside its annotations
        value = value["value"]
    return [Piece(role, as_text(value, f"a text part of {where}"))]


def _own_key(options: ChatOptions) -> list[str]:
    return [options.content_field.lower()] if options.content_field else []


def _read_call_part(part: Row, kind: str) -> tuple[ToolCall, ...]:
    if (nested := first_present(part, "value", kind)) is not None:
        return read_calls(nested)
    call = {key: value for key, value in part.items() if value is not None and key not in flags.KEYS}
    if "input" in call:
        call["input"] = from_json(call["input"], "a tool's input", "bad_tool_call")
    return read_calls(call)


def _read_result(part: Row, where: str, options: ChatOptions) -> Piece:
    content = first_filled(part, *_own_key(options), "content")
    result = Piece("tool", extra={"tool_call_id": part["tool_use_id"]} if part.get("tool_use_id") else None)
    if are_parts(content):
        pieces, _ = read_parts(content, "tool", where, options)
        return join([result, *pieces])
    if content in (None, ""):
        check_really_empty(part, f"a result in {where}", options, lambda other: _read_result(part, where, other))
    return replace(result, content=as_json_text(content))


def are_parts(content: Any) -> TypeGuard[list[Any]]:
    """Tells content parts from a tool's result that happens to be a list."""
    return isinstance(content, list) and bool(content) and all(map(_is_part, content))


def _is_part(part: Any) -> bool:
    if not isinstance(part, dict):
        return False
    if part.get("type") != "text":
        return part.get("type") in _MEDIA_TYPES
    keys = {key for key, value in part.items() if value is not None}
    return "text" in keys or keys - flags.KEYS <= {"type", *_TEXT_KEYS}
