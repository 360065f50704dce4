"""fms-hf-tuning's text handlers. Each takes a batch of rows, and gives for each its new columns or a rejection."""

import inspect
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sft_assets.chat.encoder import ChatEncoder
from sft_assets.chat.template.render import ChatTemplate
from sft_assets.compat.offline.config import Handler
from sft_assets.compat.offline.row_template import RowTemplate
from sft_assets.core.errors import RowRejected, UserError, suggest
from sft_assets.formats.parquet import IGNORED
from sft_assets.recipe.section import listed
from sft_assets.recipe.source import ChatOptions
from sft_assets.tokenizer.text_encoder import TextEncoder

Row = dict[str, Any]
Step = Callable[[list[Row]], list[Row | RowRejected]]

_TOKENIZER_OPTIONS = ("truncation", "max_length", "add_special_tokens")
# Version 3's names, and version 2's.
_OLD_NAMES = {
    "skip_samples_with_large_columns": "skip_large_text",
    "input_column_name": "input_field_name",
    "output_column_name": "output_field_name",
    "text_column_name": "dataset_text_field",
    "formatted_text_column_name": "dataset_text_field",
    "conversation_column_name": "conversation_column",
    "existing_column_name": "old_column",
    "new_column_name": "new_column",
    "max_allowed_length": "max_length",
}


def make_step(handler: Handler, handlers: "Handlers") -> Step:
    name, arguments = _OLD_NAMES.get(handler.name, handler.name), handler.arguments
    if name in ("rename_columns", "select_columns", "remove_columns"):
        names = listed(arguments.column_names)
        return _each(partial(_rearrange, name, names or list(arguments.column_mapping), arguments.column_mapping))
    known = [method for method in vars(Handlers) if not method.startswith("_")]
    if name not in known:
        raise UserError(f"There is no text handler `{name}`. {suggest(name, known)}")
    given = {_OLD_NAMES.get(key, key): value for key, value in arguments.fn_kwargs.items()}
    if "formatted_text_column_name" in arguments.fn_kwargs and name == "apply_custom_jinja_template":
        given.setdefault("add_eos_token", False)  # version 3 leaves it to the template
    try:
        inspect.signature(getattr(handlers, name)).bind(**given)
    except TypeError as error:
        raise UserError(f"The `fn_kwargs` of {handler.name}: {error}.") from None
    step = getattr(handlers, name)(**given)
    removed = arguments.remove_columns or []

    def merge(row: Row, new: Row | RowRejected) -> Row | RowRejected:
        if isinstance(new, RowRejected):
            return new
        dropped = row if removed == "all" else listed(removed)
        return {key: value for key, value in row.items() if key in new or key not in dropped} | new

    return lambda rows: list(map(merge, rows, step(rows)))


class Handlers:
    """Each method has the name and the arguments of a handler, and returns it as a step."""

    def __init__(self, encoder: TextEncoder, model_max_length: int) -> None:
        self._encoder, self._model_max_length = encoder, model_max_length
        self._eos = encoder.info.special_tokens.get("eos_token", "")

    def add_tokenizer_eos_token(self, dataset_text_field: str) -> Step:
        return _each(lambda row: {dataset_text_field: _text(row, dataset_text_field) + self._eos})

    def apply_custom_data_formatting_template(
        self, dataset_text_field: str, template: str, add_eos_token: bool = True
    ) -> Step:
        def fill(row: Row) -> Row:
            text = re.sub(r"\{\{([\s\w.-]+)\}\}", lambda match: str(_cell(row, match[1])), template, flags=re.ASCII)
            return {dataset_text_field: text + self._eos * add_eos_token}

        return _each(fill)

    def apply_custom_jinja_template(self, dataset_text_field: str, template: str, add_eos_token: bool = True) -> Step:
        # {{Tweet text}} names a column with a space in it.
        source = re.sub(r"\{\{\s*(\w+(?: \w+)+)\s*\}\}", r"{{ element['\1'] }}", template) + self._eos * add_eos_token
        compiled = RowTemplate(re.sub(r"(\r\n|\r|\n)\Z", "", source), "template")  # as Jinja does by default
        return _each(
            lambda row: {
                dataset_text_field: compiled.render({**self._encoder.info.special_tokens, "element": row, **row})
            }
        )

    def apply_tokenizer_chat_template(
        self, dataset_text_field: str, conversation_column: str | None = None, tokenizer_kwargs: Any = None
    ) -> Step:
        info = self._encoder.info
        if "default" not in info.templates:
            raise UserError(f"{info.name} has no chat template. Pass --chat_template.")
        templates = {name: ChatTemplate(source, info.special_tokens) for name, source in info.templates.items()}

        def render(row: Row) -> Row:
            template = templates.get("tool_use" if row.get("tools") else "default", templates["default"])
            variables = {"tools": row.get("tools"), "documents": row.get("documents")}
            return {
                dataset_text_field: template.render(
                    variables | {"messages": _cell(row, conversation_column or "messages")}
                )
            }

        return _each(render)

    def duplicate_columns(self, old_column: str, new_column: str) -> Step:
        return _each(lambda row: {new_column: _cell(row, old_column)})

    def skip_large_text(self, column_name: str, max_length: int) -> Step:
        def keep(row: Row) -> Row:
            if (length := len(_cell(row, column_name))) >= max_length:
                raise RowRejected("too_long", f"`{column_name}` has the length {length:,}, not under {max_length:,}")
            return {}

        return _each(keep)

    def tokenize(
        self,
        dataset_text_field: str,
        truncation: Any = None,
        max_length: int | None = None,
        tokenizer_kwargs: Row | None = None,
    ) -> Step:
        options = {"truncation": truncation, "max_length": max_length, **(tokenizer_kwargs or {})}
        return self._encoding(lambda row: [_text(row, dataset_text_field)], _columns, options)

    def tokenize_and_apply_input_masking(
        self,
        input_field_name: str,
        output_field_name: str,
        add_eos_token: bool = True,
        tokenizer_kwargs: Row | None = None,
    ) -> Step:
        def texts(row: Row) -> list[str]:
            question, answer = _text(row, input_field_name), _text(row, output_field_name)
            spaced = question[-1:] in (" ", "\n", "\t") or answer[:1] in (" ", "\n", "\t")
            return [question + " " * (not spaced) + answer + self._eos * add_eos_token, question]

        return self._encoding(
            texts, lambda ids, question: _columns(ids, np.arange(len(ids)) >= len(question)), tokenizer_kwargs or {}
        )

    def tokenize_and_apply_chat_template_with_masking(
        self, max_seq_length: int | None = None, conversation_column: str = "messages"
    ) -> Step:
        encoder = ChatEncoder(self._encoder, ChatOptions(special_tokens_in_text="parse"))

        def encode(row: Row) -> Row:
            example = encoder.encode({"messages": _cell(row, conversation_column)})
            ids, mask = example.input_ids, example.loss_mask.astype(bool)
            # The handler also trains the white space after a turn's end.
            for position in (segment.stop for segment in example.segments if segment.kind == "end_of_turn"):
                if position < len(ids) and self._encoder.reference.decode(ids[position : position + 1]).isspace():
                    mask[position] = mask[position - 1]
            limit = max_seq_length or self._model_max_length
            return _columns(ids[:limit], mask[:limit])

        return _each(encode)

    def _encoding(self, texts_of: Callable[[Row], list[str]], finish: Callable[..., Row], options: Row) -> Step:
        """Returns a step that encodes a row's texts as calling the tokenizer with these options would."""
        unknown = {
            key for key, value in options.items() if key not in _TOKENIZER_OPTIONS and (value or key != "padding")
        }
        if unknown:
            raise UserError(f"`tokenizer_kwargs`: `{min(unknown)}` is not supported.")
        before, after = self._encoder.reference.surroundings
        if not options.get("add_special_tokens", True):
            before, after = before[:0], after[:0]
        truncation, limit = options.get("truncation"), options.get("max_length")
        cuts = truncation not in (None, False, "do_not_truncate") or (truncation is None and limit is not None)
        room = max((limit or self._model_max_length) - len(before) - len(after), 0) if cuts else None

        def step(rows: list[Row]) -> list[Row | RowRejected]:
            wanted = _each(lambda row: {"texts": texts_of(row)})(rows)
            encoded = self._encoder.encode([text for own in wanted if isinstance(own, dict) for text in own["texts"]])
            ids = (np.concatenate([before, encoded[index][:room], after]) for index in range(len(encoded)))
            return [finish(*(next(ids) for _ in own["texts"])) if isinstance(own, dict) else own for own in wanted]

        return step


def _columns(ids: np.ndarray, mask: np.ndarray | None = None) -> Row:
    labels = {} if mask is None else {"labels": np.where(mask, ids.astype(np.int64), IGNORED)}
    return {"input_ids": ids.astype(np.int32), **labels, "attention_mask": np.ones(len(ids), np.int8)}


def _each(function: Callable[[Row], Row]) -> Step:
    def attempt(row: Row) -> Row | RowRejected:
        try:
            return function(row)
        except RowRejected as rejection:
            return rejection

    return lambda rows: list(map(attempt, rows))


def _rearrange(how: str, names: list[str], mapping: dict[str, str], row: Row) -> Row:
    chosen = {name: _cell(row, name) for name in names}
    if how == "select_columns":
        return chosen
    return {mapping.get(key, key): value for key, value in row.items() if how == "rename_columns" or key not in chosen}


def _cell(row: Row, column: str) -> Any:
    if column not in row:
        raise RowRejected("missing_column", f"no `{column}` among {', '.join(row)}")
    return row[column]


def _text(row: Row, column: str) -> str:
    if not isinstance(value := _cell(row, column), str):
        raise RowRejected("bad_field", f"`{column}` should be text, not {value!r:.60}")
    return value
