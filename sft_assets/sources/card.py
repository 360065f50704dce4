"""A dataset's card: the configs in its README.md, and the parameters that they give to `datasets`' readers."""

import csv
import re
from functools import lru_cache
from typing import Any

import msgspec
import yaml

from sft_assets.core.errors import UserError
from sft_assets.core.notes import Finding, Note
from sft_assets.recipe.section import check_encoding
from sft_assets.recipe.source import SourceSpec
from sft_assets.sources.files import CardOptions

Config = dict[str, Any]

NOT_APPLIED = Note(
    "card_parameter",
    "its README.md sets {subject}, which is not applied, so its rows may differ from those of `datasets`",
    advice="No key applies it: load the dataset with `datasets`, save it as Parquet, and point `path` at that.",
    unit="source",
)
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\r?\n(.*?)\r?\n---", re.DOTALL)
_DOCUMENTS = {"line": "line", "paragraph": "paragraph", "document": "file"}
_TEXT_PARAMETERS = ("field", "encoding", "quotechar", "escapechar")
# Those that change the rows, besides the ones that are applied. The rest tune speed, or the types of cells.
_OTHER_PARAMETERS = "comment converters dialect filters index_col keep_linebreaks lineterminator nrows skipfooter"


@lru_cache(maxsize=8)  # each subset asks, and a card may define thousands
def configs_of(place: str, card: bytes) -> dict[str, Config]:
    """Returns the configs that a README.md defines, by name."""
    match = _FRONT_MATTER.match(card.decode("utf-8-sig", errors="replace"))
    if not match or "configs" not in match[1]:
        return {}
    try:
        return {str(config["config_name"]): config for config in yaml.safe_load(match[1]).get("configs") or ()}
    except Exception as error:  # anyone's YAML
        raise UserError(f"{place}: the `configs` of its README.md can't be read ({error!r:.200}).") from None


def options_of(place: str, config: Config, spec: SourceSpec) -> tuple[CardOptions | None, list[Finding]]:
    """Returns how a config says to read its files, less what the recipe sets, and a finding for what can't be done."""
    options, not_applied = _translate(config)
    for key in spec.model_fields_set - {"columns"}:
        options.pop(key, None)
    if spec.header_line:
        options = {key: value for key, value in options.items() if key not in ("names", "has_header")}
    try:
        card = msgspec.convert(options, CardOptions)
        check_encoding(card.encoding or "utf-8")
    except ValueError as error:
        raise UserError(f"{place}: a parameter in the `configs` of its README.md is wrong: {error}") from None
    findings = [Finding(NOT_APPLIED.about(name)) for name in not_applied]
    return (None if card == CardOptions() else card), findings


def _translate(config: Config) -> tuple[dict[str, Any], list[str]]:
    """Returns a config's parameters as the fields of `CardOptions`, and the names of those that have none."""
    options = {name: config[name] for name in (*_TEXT_PARAMETERS, "doublequote", "skipinitialspace") if name in config}
    not_applied = [name for name in _OTHER_PARAMETERS.split() if config.get(name) not in (None, False)]
    if delimiter := config.get("delimiter") or config.get("sep"):
        delimiter = str(delimiter).replace("\\t", "\t")
        if len(delimiter) == 1:
            options["delimiter"] = delimiter
        else:  # a regular expression
            not_applied.append("delimiter" if config.get("delimiter") else "sep")
    if config.get("quoting") == csv.QUOTE_NONE:
        options["quotes"] = False
    if "sample_by" in config:
        options["documents"] = _DOCUMENTS.get(str(config["sample_by"]), config["sample_by"])
    if columns := config.get("usecols") or config.get("columns"):
        options["columns"] = columns

    names = config.get("column_names") or config.get("names")
    header, skipped = config.get("header", "infer"), config.get("skiprows") or 0
    if header == "infer":
        header = None if names else 0
    if not isinstance(skipped, int) or not isinstance(header, int | None):
        not_applied.append("header" if isinstance(skipped, int) else "skiprows")
    elif names or skipped or header != 0:
        options |= {"names": names, "has_header": header is not None, "header_line": skipped + (header or 0) + 1}
    return options, not_applied
