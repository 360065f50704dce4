"""`sft-assets ui`: hand this process over to `dagster dev`."""

import os
import signal
import socket
import sys
from pathlib import Path

from sft_assets.core.errors import UserError
from sft_assets.defs.graph import build_definitions
from sft_assets.defs.history import dagster_home, explaining_history, open_history
from sft_assets.pipeline.location import store_for
from sft_assets.recipe.load import load_recipe
from sft_assets.views.console import say

HOST = "127.0.0.1"


def start_ui(path: Path, port: int) -> None:
    recipe = load_recipe(path)
    build_definitions(recipe)  # a mistake is easier to read here than in the UI
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise UserError(
            f"Can't listen on port {port}: {os.strerror(error.errno or 0)}. Choose another with --port."
        ) from None
    home = dagster_home(store_for(recipe))
    with explaining_history(home), open_history(home) as instance:
        instance.get_runs(limit=1)
    environment = {
        **os.environ,
        "SFT_ASSETS_RECIPE": str(path.absolute()),
        "SFT_ASSETS_UI": "1",
        "DAGSTER_HOME": str(home),
    }
    say(f"The Dagster UI is starting at http://{HOST}:{port}. Ctrl-C stops it.", "bold")
    # `dagster dev` gives SIGTERM the handler of SIGINT, which a shell's background job has as "ignore".
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    arguments = ["dev", "-m", "sft_assets.definitions", "--host", HOST, "--port", str(port), "--log-level", "warning"]
    os.execve(sys.executable, [sys.executable, "-W", "ignore", "-m", "dagster", *arguments], environment)
