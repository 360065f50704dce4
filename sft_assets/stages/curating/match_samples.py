"""The texts of the few drops that are shown beside their matches. A scan keeps no text, so their units are read."""

import numpy as np

from sft_assets.curation.curated import PART_BITS
from sft_assets.curation.excerpts import excerpt_pair
from sft_assets.curation.row_texts import COMPARED_ROLES
from sft_assets.curation.unit_drops import RowRef, ShownDrop
from sft_assets.curation.words import words_of
from sft_assets.published.manifest import MatchSample
from sft_assets.rows.texts import RoleText
from sft_assets.sources.files import DataFile
from sft_assets.stages.benchmarks import detector_for
from sft_assets.stages.curating.scan_task import ScanSettings, fetch_texts, reads_differently
from sft_assets.stages.reread import DatasetUnit, read_again
from sft_assets.workers.executor import Executor


def match_samples(
    picks: list[ShownDrop], units: list[DatasetUnit], settings: ScanSettings, executor: Executor
) -> list[MatchSample]:
    texts = _texts_of({row for pick in picks for row in (pick.row, pick.kept) if row}, units, executor)
    samples = []
    for pick in picks:
        unit = units[pick.row.unit]
        if pick.kept:
            excerpts = excerpt_pair(_compared(texts[pick.row], settings), _compared(texts[pick.kept], settings))
        else:
            excerpts = _beside_its_item([text for _, text in texts[pick.row]], unit.file.data, settings)
        origin = f"{unit.place}:{unit.shard.row_base + (pick.row.key >> PART_BITS)}"
        samples.append(MatchSample(pick.reason, origin, pick.match, pick.score, *excerpts))
    return samples


def _texts_of(rows: set[RowRef], units: list[DatasetUnit], executor: Executor) -> dict[RowRef, list[RoleText]]:
    keys = {unit: {row.key for row in rows if row.unit == unit} for unit in sorted({row.unit for row in rows})}
    tasks = ((texts, keys[unit]) for unit, texts in read_again(units, keys))
    fetched = executor.map(fetch_texts, tasks)
    return {RowRef(unit, key): texts for unit, own in zip(keys, fetched, strict=True) for key, texts in own.items()}


def _compared(texts: list[RoleText], settings: ScanSettings) -> str:
    return "\n".join(text for role, text in texts if role in COMPARED_ROLES[str(settings.compare)])


def _beside_its_item(texts: list[str], file: DataFile, settings: ScanSettings) -> tuple[str, str]:
    detector = detector_for(settings.benchmarks)
    found = detector.find(words_of(texts), np.zeros(len(texts), np.int64), settings.coverage)
    if not found:
        raise reads_differently(file)
    return detector.excerpts(texts, found[0])
