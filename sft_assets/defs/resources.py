"""What a run's steps share. The keys have a prefix, so that they can stand beside a user's own resources."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import dagster as dg

from sft_assets.core.url_secrets import public_url
from sft_assets.defs.names import Names
from sft_assets.defs.turns import taking_turn
from sft_assets.pipeline.pins import Pins
from sft_assets.recipe.model import Recipe
from sft_assets.store.store import Store
from sft_assets.workers.progress import logged_progress
from sft_assets.workers.workers import Workers

_KEYS = ("sft_store", "sft_pins", "sft_workers")


class Shared(NamedTuple):
    store: Store
    pins: Pins
    workers: Workers

    def for_tokenizer(self, name: str | None) -> "Shared":
        return self._replace(store=self.store.for_tokenizer(name))


def shared_keys(names: Names) -> list[str]:
    return [names.unique(key) for key in _KEYS]


def shared(context: dg.AssetExecutionContext | dg.InitResourceContext, names: Names) -> Shared:
    """Returns a recipe's resources. They can't be an asset's parameters, since their keys hold the key prefix."""
    return Shared(*(getattr(context.resources, key) for key in shared_keys(names)))


class StoreResource(dg.ConfigurableResource[Store]):
    """The folder or URL under which the results are kept."""

    location: str
    recipe_file: str | None = None

    def create_resource(self, context: dg.InitResourceContext) -> Store:
        return Store.at(self.location, self.recipe_file)


class PinsResource(dg.ConfigurableResource[Pins]):
    """The sources' files, as this run first saw them."""

    store: dg.ResourceDependency[Store]

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Pins]:
        with taking_turn(context, self.store):  # every asset has this resource, so here a run can wait for another
            yield Pins(self.store)


class WorkersResource(dg.ConfigurableResource[Workers]):
    """The processes or the Ray cluster that a step spreads its work over."""

    executor: str
    count: int | None = None  # by default, one for each CPU

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Workers]:
        with Workers.of(self.executor, self.count or "auto", logged_progress) as workers:
            yield workers


def _store_resource(root: str, recipe_file: str | None) -> StoreResource:
    """Returns the resource for a root. Dagster shows and stores a resource's config, so a secret stays out of it."""
    location = public_url(root)
    if location == root:
        return StoreResource(location=root, recipe_file=recipe_file)

    class StoreWithSecret(StoreResource):
        """The URL under which the results are kept. Its secrets are in the recipe."""

        def create_resource(self, context: dg.InitResourceContext) -> Store:
            return Store.at(root if self.location == location else self.location, self.recipe_file)

    return StoreWithSecret(location=location, recipe_file=recipe_file)


def resources_for(recipe: Recipe, names: Names) -> dict[str, object]:
    store = _store_resource(recipe.root, str(recipe.file) if recipe.file else None)
    count = None if recipe.workers == "auto" else recipe.workers
    resources = (store, PinsResource(store=store), WorkersResource(executor=recipe.executor, count=count))
    return dict(zip(shared_keys(names), resources, strict=True))
