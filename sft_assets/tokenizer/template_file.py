"""Read the file that `tokenizer.chat_template` names."""

import re
from pathlib import Path

from sft_assets.core.errors import UserError
from sft_assets.core.paths import MAX_TEMPLATE_BYTES, stat_of_file

# A config with the template under its key, the template in its quotes, or one line with `\n` between its tags.
_STILL_JSON = re.compile(
    r'(?s:\{\s*".*"chat_template"\s*:|\{\s*"chat_template")|"\{[{%#].*",?\Z|(?=.*\Z).*%\}\\n *\{[{%]'
)


def read_template(path: Path) -> str:
    """Returns a template's text. Raises `UserError` if the path is no file, or is too large, or is still JSON."""
    if stat_of_file(path).st_size > MAX_TEMPLATE_BYTES:
        raise UserError(f"{path} is over {MAX_TEMPLATE_BYTES >> 20} MiB, the limit for a template.")
    template = path.read_text("utf-8-sig")
    if _STILL_JSON.match(template.strip()):
        raise UserError(
            f"{path} holds a template as JSON writes it, with quotes and escapes that would be trained. Save the "
            "value of `tokenizer.chat_template` from Python, or name the folder of that JSON file as the tokenizer."
        )
    return template
