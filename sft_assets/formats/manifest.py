"""`manifest.json`: what a published dataset holds, and what it was made from."""

from pathlib import Path
from typing import Any

import msgspec

from sft_assets.formats.base import Damaged
from sft_assets.mixing.summary import Account, Contribution, SplitSummary

FORMAT_VERSION = 1


class FileEntry(msgspec.Struct, frozen=True):
    size: int
    xxh128: str


class TokenizerEntry(msgspec.Struct, frozen=True):
    name: str
    commit: str | None
    vocab_size: int
    bos_id: int | None
    eos_id: int | None
    pad_id: int
    template_date: str


class Manifest(msgspec.Struct, frozen=True):
    format_version: int
    dataset: str
    fingerprints: dict[str, str]
    tokenizer: TokenizerEntry
    settings: dict[str, Any]
    formats: list[str]
    row_length: int | None
    masked: bool
    packed: bool
    splits: dict[str, SplitSummary]
    sources: dict[str, Account]
    mix: dict[str, Contribution]
    warnings: list[str]
    files: dict[str, FileEntry]
    # On an object store, the folder beside the manifest that the files are in.
    folder: str = "."


def parse_manifest(data: bytes, where: object) -> Manifest:
    try:
        version = msgspec.json.decode(data, type=dict).get("format_version")
        if version != FORMAT_VERSION:
            raise Damaged(f"{where} has format_version {version}; this sft-assets reads {FORMAT_VERSION}. Upgrade it.")
        return msgspec.json.decode(data, type=Manifest)
    except msgspec.DecodeError as error:
        raise Damaged(f"{where} is not a manifest of sft-assets: {error}") from None


def read_manifest(folder: Path) -> Manifest:
    return parse_manifest((folder / "manifest.json").read_bytes(), folder / "manifest.json")
