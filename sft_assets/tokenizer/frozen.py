"""A tokenizer with its added tokens and its template, fixed for the life of a build."""

import json
from functools import lru_cache
from pathlib import Path

import msgspec

from sft_assets.core.errors import UserError
from sft_assets.store.atomic import load_record, save_record
from sft_assets.store.fingerprint import fingerprint

RECORD = "sft_assets.json"


class TokenizerInfo(msgspec.Struct, frozen=True):
    name: str
    commit: str | None
    vocab_size: int
    special_tokens: dict[str, str]  # {"eos_token": "</s>"}, as templates see them
    bos_id: int | None
    eos_id: int | None
    pad_id: int  # EOS where the tokenizer has no pad
    built_in_template: str | None
    templates: dict[str, str]  # `default`, and sometimes `tool_use`; empty for a text-only tokenizer
    vocabulary_fingerprint: str
    template_fingerprint: str
    warnings: tuple[str, ...] = ()
    inputs_fingerprint: str = ""
    format_version: int = 1


class FrozenTokenizer(msgspec.Struct, frozen=True):
    info: TokenizerInfo
    definition: str  # tokenizer.json

    @classmethod
    def load(cls, folder: Path) -> "FrozenTokenizer":
        info = load_info(folder)
        if info is None:
            raise UserError(f"{folder} is missing or damaged.")
        return cls(info, (folder / "tokenizer.json").read_bytes().decode())

    def save(self, folder: Path) -> None:
        for name, text in self._files().items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(text.encode())
        save_record(folder / RECORD, self.info)

    def _files(self) -> dict[str, str]:
        # The generic class makes AutoTokenizer load tokenizer.json as it is.
        config = {"tokenizer_class": "PreTrainedTokenizerFast", **self.info.special_tokens}
        files = {"tokenizer_config.json": json.dumps(config, indent=2) + "\n", "tokenizer.json": self.definition}
        for name, template in self.info.templates.items():
            files["chat_template.jinja" if name == "default" else f"additional_chat_templates/{name}.jinja"] = template
        return files


def unsound_file(folder: Path) -> Path | None:
    """Reads a saved tokenizer, and returns the first of its files that doesn't agree with its record."""
    info = load_record(folder / RECORD, TokenizerInfo)
    if info is None:
        return folder / RECORD
    if _vocabulary_fingerprint(_bytes_of(folder / "tokenizer.json")) != info.vocabulary_fingerprint:
        return folder / "tokenizer.json"
    files = FrozenTokenizer(info, "")._files()
    del files["tokenizer.json"]
    return next((folder / name for name, text in files.items() if _bytes_of(folder / name) != text.encode()), None)


def load_untouched(folder: Path) -> FrozenTokenizer | None:
    """Returns the tokenizer that we saved in a folder, unless a file there has been changed or added since."""
    if not (folder / RECORD).is_file() or not is_sound(folder):
        return None
    tokenizer = FrozenTokenizer.load(folder)
    found = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir()}
    return tokenizer if found == {RECORD, *tokenizer._files()} else None


def is_sound(folder: Path) -> bool:
    return unsound_file(folder) is None


@lru_cache(maxsize=1)  # a build reads the file at each step that leans on it
def _vocabulary_fingerprint(definition: bytes | None) -> str | None:
    try:
        return fingerprint(definition.decode()) if definition else None
    except UnicodeDecodeError:
        return None


def _bytes_of(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def require_sound(folder: Path, expected: TokenizerInfo | None = None) -> None:
    """Raises unless a saved tokenizer is sound and is the one expected. A Dagster run has no lock between its steps."""
    if path := unsound_file(folder):
        raise UserError(f"{path} was damaged on disk. Build the tokenizer again to restore it.")
    if expected and load_info(folder) != expected:
        raise UserError(f"{folder} was replaced by another build while this one ran. Build again.")


def load_info(folder: Path) -> TokenizerInfo | None:
    return load_record(folder / RECORD, TokenizerInfo) if (folder / "tokenizer.json").exists() else None
