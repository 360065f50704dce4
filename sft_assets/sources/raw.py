"""A source as it was found: its files, pinned, and the shape of its rows."""

import msgspec
from msgspec.structs import replace

from sft_assets.core.notes import Finding
from sft_assets.recipe.source import KindName
from sft_assets.sources.files import DataFile


class Listing(msgspec.Struct, frozen=True):
    files: list[DataFile]
    skipped: list[str] = []
    commit: str | None = None
    findings: list[Finding] = []
    from_cache: bool = False  # the Hub was not asked, so files may be missing

    def without_secrets(self) -> "Listing":
        return replace(self, files=[replace(file, secret_url="") if file.secret_url else file for file in self.files])


class Shape(msgspec.Struct, frozen=True):
    """How a source's rows are laid out. `kinds.kind_of` gives the code that handles them."""

    kind: KindName
    column: str | None = None  # of text, when one column holds it
    description: str = ""
    tokenized: bool = False  # the rows hold ids already; they are `chat` if they hold a mask too
    sentences: bool = False
    findings: tuple[Finding, ...] = ()  # in the first rows, or in the source's keys


class RawSource(msgspec.Struct, frozen=True):
    key: str
    spec_fingerprint: str
    listing: Listing
    shape: Shape

    @property
    def findings(self) -> list[Finding]:
        return [*self.listing.findings, *self.shape.findings]

    @property
    def size(self) -> int:
        return sum(file.size for file in self.listing.files)
