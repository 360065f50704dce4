"""`sft-assets init`: copy the example project into a folder."""

import shlex
import shutil
from pathlib import Path

from sft_assets.cli.document import Document
from sft_assets.core.errors import UserError
from sft_assets.views.console import say

EXAMPLE = Path(__file__).parents[1] / "example"


def write_example(folder: Path) -> Document:
    names = [path.relative_to(EXAMPLE) for path in sorted(EXAMPLE.rglob("*")) if path.is_file()]
    try:
        for name in names:
            if (folder / name).exists() and (folder / name).read_bytes() != (EXAMPLE / name).read_bytes():
                raise UserError(f"{folder / name} exists, and `init` overwrites nothing. Choose another folder.")
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(EXAMPLE / name, folder / name)
    except OSError as error:
        raise UserError(f"Can't write to {folder}: {error.strerror}.") from None
    recipe = shlex.quote(str(folder / "recipe.yaml"))
    say(f"Wrote the example. Next:\n  sft-assets preview {recipe}\n  sft-assets build {recipe}")
    return {"recipe": (folder / "recipe.yaml").absolute()}
