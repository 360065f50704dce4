"""Markdown for the Dagster UI, in which users' text stays text."""

import base64
import re
import textwrap
from collections.abc import Iterable, Sequence

import dagster as dg

from sft_assets.views.escaping import printable


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> dg.MetadataValue:
    def line(cells: Sequence[object]) -> str:
        return "| " + " | ".join(f"{cell:,}" if isinstance(cell, int) else escape(str(cell)) for cell in cells) + " |"

    return dg.MetadataValue.md("\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)]))


def escape(text: str) -> str:
    """Returns text that Markdown shows as it is, and makes no link of unasked."""
    text = re.sub(r"(?<=:)(?=//)|(?<=www)(?=\.)|(?=@)", "\u2060", printable(text).replace("\n", " "))
    return re.sub(r"[\\`*_\[\]<>|!&~$#]", r"\\\g<0>", text)


def paragraphs(texts: Iterable[str]) -> dg.MetadataValue:
    """Sets texts apart, which the UI would run together as plain text."""
    return code(
        "\n\n".join(textwrap.fill(text, 56, break_long_words=False, break_on_hyphens=False) for text in texts), "text"
    )


def code(text: str, language: str) -> dg.MetadataValue:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return dg.MetadataValue.md(f"{fence}{language}\n{text}\n{fence}")


def picture(title: str, svg: str) -> dg.MetadataValue:
    return dg.MetadataValue.md(f"![{title}](data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()})")
