"""The command line: names and flags. The work is in a module for each command."""

import atexit
import gc
import sys
from pathlib import Path
from typing import Annotated

import typer

from sft_assets.cli.document import Document, asks_for_json
from sft_assets.cli.ending import INTERRUPTED, run_to_the_end

app = typer.Typer(
    help="Turn chat and text datasets into checked training files.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Recipe = Annotated[Path, typer.Argument(help="The recipe, or the folder of a recipe.yaml.", show_default=False)]
Sources = Annotated[list[str] | None, typer.Option("--source", "-s", help="Only this source or glob. Repeatable.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would be done, and change nothing.")]
DataPath = Annotated[
    Path, typer.Argument(help="A dataset's folder, one of its formats, or a file or prefix.", show_default=False)
]
Folder = Annotated[Path, typer.Argument(help="A published dataset's folder.", show_default=False)]
Tokenizer = Annotated[str | None, typer.Option(help="A Hub name or folder, for files from other tools.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document, on failure too.")]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"sft-assets {version('sft-assets')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def init(folder: Path, as_json: Json = False) -> Document:
    """Write the example recipe and its sample data."""
    from sft_assets.cli.init import write_example

    return write_example(folder)


@app.command()
def preview(
    recipe: Recipe,
    source: Sources = None,
    examples: Annotated[int, typer.Option("--examples", "-n", min=0, help="How many to show of each source.")] = 2,
    as_json: Json = False,
) -> Document:
    """Show each source's shape, masks and lengths, writing nothing."""
    from sft_assets.cli.preview import show_preview

    return show_preview(recipe, source or [], examples)


@app.command()
def build(
    recipe: Recipe,
    source: Sources = None,
    dataset: Annotated[
        list[str] | None, typer.Option("--dataset", "-d", help="Only this dataset and its sources. Repeatable.")
    ] = None,
    dry_run: DryRun = False,
    repair: Annotated[bool, typer.Option("--repair", help="Read every stored file, and restore the damaged.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Build nothing; exit 1 if anything is out of date.")] = False,
    as_json: Json = False,
) -> Document:
    """Build what is missing or changed, as a Dagster run."""
    from sft_assets.cli.build import run_build

    return run_build(recipe, source or [], dataset or [], dry_run, repair, check)


@app.command()
def ui(recipe: Recipe, port: Annotated[int, typer.Option(min=1, max=65535)] = 3000) -> None:
    """Start the Dagster UI and daemon on loopback."""
    from sft_assets.cli.ui import start_ui

    start_ui(recipe, port)


@app.command()
def clean(recipe: Recipe, dry_run: DryRun = False, as_json: Json = False) -> Document:
    """Remove the shards, working files, builds and runs that are no longer used."""
    from sft_assets.cli.build import run_clean

    return run_clean(recipe, dry_run)


@app.command()
def inspect(
    path: DataPath,
    index: Annotated[str | None, typer.Argument(help="N, or N-d for the plain text. Without it, a prompt.")] = None,
    tokenizer: Tokenizer = None,
    split: Annotated[str | None, typer.Option(help="train or val.")] = None,
    as_json: Json = False,
) -> Document | None:
    """Show an example by segment: what is trained, and where it came from."""
    from sft_assets.cli.inspect import run_inspect

    return run_inspect(path, index, tokenizer, split, as_json)


@app.command()
def verify(path: DataPath, tokenizer: Tokenizer = None, as_json: Json = False) -> Document:
    """Read a dataset again, or anyone's FREQSFT1 or Megatron pair, and check it."""
    from sft_assets.cli.verify import run_verify

    return run_verify(path, tokenizer)


@app.command()
def trace(
    dataset: Folder,
    row: Annotated[str, typer.Argument(help="SOURCE:ROW, or SOURCE:FILE:ROW. Rows count from 1.", show_default=False)],
    as_json: Json = False,
) -> Document:
    """Say which examples hold a row, or why none does."""
    from sft_assets.cli.trace import run_trace

    return run_trace(dataset, row)


@app.command()
def search(
    dataset: Folder,
    text: Annotated[str, typer.Argument(help="Put `--` before a text that starts with a dash.", show_default=False)],
    regex: Annotated[bool, typer.Option("--regex", help="The text is a regular expression.")] = False,
    trained: Annotated[bool, typer.Option("--trained", help="Look only at what is trained.")] = False,
    limit: Annotated[
        int | None, typer.Option("--limit", "-n", min=0, help="How many to list: by default 20, and all with --json.")
    ] = None,
    as_json: Json = False,
) -> Document:
    """Find the examples that hold a text, and the rows that it came from."""
    from sft_assets.cli.search import run_search

    return run_search(dataset, text, regex, trained, limit, as_json)


@app.command()
def diff(
    old: Annotated[Path, typer.Argument(help="A dataset's folder. Alone, it is compared with the build before it.")],
    new: Annotated[Path | None, typer.Argument(help="The folder of a later build.", show_default=False)] = None,
    as_json: Json = False,
) -> Document:
    """Show which rows changed between two builds, and the files or keys that caused it."""
    from sft_assets.cli.diff import run_diff

    return run_diff(old, new)


@app.command(add_help_option=False)
def compat() -> None:
    """The replaced scripts, with their own flags."""
    raise AssertionError("`main` hands it to argparse, which the scripts' flags need")


def main() -> None:
    # torch.distributed.launch puts this flag before all others.
    arguments = [argument for argument in sys.argv[1:] if not argument.startswith(("--local-rank=", "--local_rank="))]
    # Importing Dagster makes a million objects. Collecting among them, then and at exit, takes over a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    run_to_the_end(lambda: _run(arguments), as_json=arguments[:1] != ["compat"] and asks_for_json(arguments))


def _run(arguments: list[str]) -> Document | None:
    if arguments[:1] == ["compat"]:
        from sft_assets.compat import run_script

        run_script(arguments[1:])
        return None
    result = app(arguments, prog_name="sft-assets", standalone_mode=False)
    if result == INTERRUPTED:  # which typer makes of Ctrl-C
        raise KeyboardInterrupt
    return result or None
