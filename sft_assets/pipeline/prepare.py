"""What a build settles with its root before any work."""

from sft_assets.pipeline.pending import Pending
from sft_assets.recipe.selection import Selection
from sft_assets.stages.claims import claim
from sft_assets.stages.destination import require_publishable
from sft_assets.store.store import Store


def prepare_root(selection: Selection, work: Pending, store: Store) -> None:
    """Refuses a dataset that could not be published, and notes what the recipe uses for the root's other recipes."""
    for name in work.datasets:
        require_publishable(name, store)
    datasets = [name for name in selection.targets if name not in work.datasets]
    sources = [key for key in selection.partitions if key not in work.sources]
    claim(store, datasets, sources, unfinished=work.sources)
