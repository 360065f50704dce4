"""The command line: names, flags and exit codes. The work is in a module for each command."""

import atexit
import gc
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from sft_assets.core.errors import UserError
from sft_assets.core.mishaps import explaining_mishaps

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
Tokenizer = Annotated[str | None, typer.Option(help="A Hub name or folder, for files from other tools.")]


@app.command()
def init(folder: Path) -> None:
    """Write the example recipe and its sample data."""
    from sft_assets.cli.init import write_example

    write_example(folder)


@app.command()
def preview(
    recipe: Recipe,
    source: Sources = None,
    examples: Annotated[int, typer.Option("--examples", "-n", min=0, help="How many to show of each source.")] = 2,
) -> None:
    """Show each source's shape, masks and lengths, writing nothing."""
    from sft_assets.cli.preview import show_preview

    show_preview(recipe, source or [], examples)


@app.command()
def build(
    recipe: Recipe,
    source: Sources = None,
    dataset: Annotated[
        list[str] | None, typer.Option("--dataset", "-d", help="Only this dataset and its sources. Repeatable.")
    ] = None,
    dry_run: DryRun = False,
    repair: Annotated[bool, typer.Option("--repair", help="Read every stored file, and restore the damaged.")] = False,
) -> None:
    """Build what is missing or changed, as a Dagster run."""
    from sft_assets.cli.build import run_build

    run_build(recipe, source or [], dataset or [], dry_run, repair)


@app.command()
def ui(recipe: Recipe, port: Annotated[int, typer.Option(min=1, max=65535)] = 3000) -> None:
    """Start the Dagster UI and daemon on loopback."""
    from sft_assets.cli.ui import start_ui

    start_ui(recipe, port)


@app.command()
def clean(recipe: Recipe, dry_run: DryRun = False) -> None:
    """Remove the shards, working files, builds and runs that are no longer used."""
    from sft_assets.cli.build import run_clean

    run_clean(recipe, dry_run)


@app.command()
def inspect(
    path: DataPath,
    index: Annotated[str | None, typer.Argument(help="N, or N-d for the plain text. Without it, a prompt.")] = None,
    tokenizer: Tokenizer = None,
    split: Annotated[str | None, typer.Option(help="train or val.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
) -> None:
    """Show an example by segment: what is trained, and where it came from."""
    from sft_assets.cli.inspect import run_inspect

    run_inspect(path, index, tokenizer, split, as_json)


@app.command()
def verify(path: DataPath, tokenizer: Tokenizer = None) -> None:
    """Read a dataset again, or anyone's FREQSFT1 or Megatron pair, and check it."""
    from sft_assets.cli.verify import run_verify

    run_verify(path, tokenizer)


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
    try:
        with explaining_mishaps():
            _run(arguments)
    except KeyboardInterrupt:
        sys.exit(130)
    except UserError as error:
        _show_error(str(error))
        _give_up_output()
        sys.exit(1)
    except BrokenPipeError:  # as under `| head`
        _give_up_output()
        sys.exit(141)


def _run(arguments: list[str]) -> None:
    try:
        if arguments[:1] == ["compat"]:
            from sft_assets.compat import run_script

            run_script(arguments[1:])
        else:
            app(arguments, prog_name="sft-assets")
    finally:
        if sys.stdout:
            sys.stdout.flush()  # at exit, its failure could not be explained


def _show_error(message: str) -> None:
    with suppress(OSError):  # there is nowhere left to say it
        try:
            from sft_assets.views.console import show_error
        except (ImportError, MemoryError, OSError):  # the machine may refuse this as it refused the work
            print(f"Error: {message}", file=sys.stderr)
        else:
            show_error(message)


def _give_up_output() -> None:
    """Drops what could not be written, which Python would try again at exit, and complain of."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
