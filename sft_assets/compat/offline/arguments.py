"""The script's flags, and the data config that they stand for when none is given."""

import argparse
import codecs
import re
from difflib import get_close_matches
from typing import Any, NoReturn

from sft_assets.compat.offline.config import Arguments, Handler
from sft_assets.core.errors import UserError
from sft_assets.views import console

_PATHS = (
    "model_name_or_path",
    "tokenizer_name_or_path",
    "training_data_path",
    "validation_data_path",
    "data_config_path",
)
_COLUMNS = ("dataset_text_field", "dataset_conversation_field", "dataset_image_field")
_TEMPLATES = ("data_formatter_template", "chat_template", "response_template", "instruction_template")
_FORMATTED = "new_formatted_field"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(message)


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = _Parser(
        "sft-assets compat offline-processing", description="Parquet shards for fms-hf-tuning.", allow_abbrev=False
    )
    names = []

    def add(name: str, **options: Any) -> None:
        names.append(f"--{name}")
        spellings = dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}"])
        parser.add_argument(*spellings, **options)

    for name in (*_PATHS, *_COLUMNS):
        add(name)
    for name in _TEMPLATES:
        add(name, type=_unescape)
    add("output_dir", required=True)
    add("add_special_tokens", nargs="+", default=[])
    add("max_seq_length", type=int, default=4096)
    add("packing", nargs="?", const=True, default=False, type=_is_true)
    add("num_dataset_shards", type=int, default=1)
    flags, others = parser.parse_known_args(arguments)
    _report_unknown(others, names)
    _check(flags)
    return flags


def _report_unknown(words: list[str], names: list[str]) -> None:
    """Raises on a flag that looks like a typo of one of `names`, and warns that the rest are ignored."""
    ignored = list(dict.fromkeys(word.partition("=")[0] for word in words if word.startswith("--")))
    for flag in ignored:
        if nearest := get_close_matches(flag, names, n=1, cutoff=0.9):
            raise UserError(f"There is no flag {flag}. Did you mean {nearest[0]}?")
    if ignored:
        console.show_warning(f"These flags don't touch the data, and are ignored: {' '.join(ignored)}")


def _check(flags: argparse.Namespace) -> None:
    if not (flags.model_name_or_path or flags.tokenizer_name_or_path):
        raise UserError("Pass --model_name_or_path or --tokenizer_name_or_path.")
    if not (flags.training_data_path or flags.data_config_path):
        raise UserError("Pass --training_data_path or --data_config_path.")
    if flags.dataset_image_field:
        raise UserError("--dataset_image_field: images are not supported.")
    if flags.num_dataset_shards < 1 or flags.max_seq_length < 1:
        raise UserError("--num_dataset_shards and --max_seq_length must be at least 1.")


def _is_true(text: str) -> bool:
    return text.lower() in ("true", "t", "yes", "y", "1")


def _unescape(text: str) -> str:
    """Decodes backslash escapes. Unlike `unicode_escape` on the whole text, it leaves what is not ASCII as it is."""
    escape = r"""\\(?:[\\'"abfnrtv]|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})"""
    return re.sub(escape, lambda match: codecs.decode(match[0], "unicode_escape"), text)


def handlers_for(flags: argparse.Namespace, is_tokenized: bool, max_length: int) -> list[Handler]:
    """Returns the data handlers that the flags stand for."""

    def handler(name: str, remove_columns: str | None = None, **fn_kwargs: Any) -> list[Handler]:
        return [Handler(name=name, arguments=Arguments(fn_kwargs=fn_kwargs, remove_columns=remove_columns))]

    field = flags.dataset_text_field
    formatter = flags.data_formatter_template
    if is_tokenized:
        if flags.response_template or formatter or field:
            raise UserError(
                "The data is tokenized: leave out --response_template, --data_formatter_template and "
                "--dataset_text_field."
            )
        return []
    if flags.instruction_template and flags.response_template:
        return handler(
            "apply_tokenizer_chat_template",
            "all",
            dataset_text_field=field or _FORMATTED,
            conversation_column=flags.dataset_conversation_field,
        )
    if not (formatter or field):
        limit = {"max_length": max_length, "truncation": True}
        return handler(
            "tokenize_and_apply_input_masking",
            "all",
            input_field_name="input",
            output_field_name="output",
            tokenizer_kwargs=limit,
        )
    if not (flags.response_template or flags.packing):
        raise UserError("Text needs --response_template to mask by, or --packing to train on all of it.")
    if formatter and field and flags.response_template:
        raise UserError("Pass --dataset_text_field or --data_formatter_template, not both.")
    if formatter:
        return handler(
            "apply_custom_data_formatting_template", dataset_text_field=field or _FORMATTED, template=formatter
        )
    return handler("add_tokenizer_eos_token", dataset_text_field=field)
