"""Rows of pairs, votes and prompts, taken to a shard and decoded."""

from sft_assets.kinds import KINDS
from sft_assets.recipe.source import SourceSpec
from sft_assets.shards.unit_encoder import UnitEncoder
from sft_assets.sources.raw import Shape
from sft_assets_tests.support.tokenizers import CHATML, chat_encoder


class Encoded:
    """One unit's shard, with each example cut into its parts."""

    def __init__(self, kind, rows, tokenizer, template=CHATML, added=(), **keys):
        text_encoder = chat_encoder(tokenizer, template, added)._text
        spec = SourceSpec(path="rows.jsonl", kind=kind, **keys)
        unit = UnitEncoder(text_encoder, KINDS[kind], spec, Shape(kind)).encode(rows, 0)
        self.shard, self._reference = unit.shard, text_encoder.reference
        self.rejected = {drop["row"]: drop["reason"] for drop in unit.shard.rejected.to_pylist()}
        self.notes = [(own.note.topic, own.note.subject) for own in spec.unsettled(unit.tally.findings)]
        self.notes = [note for note in self.notes if note[0] != "unheeded_end" and not note[0].startswith("rule_")]
        self.columns = [{}] * len(unit.shard.ids) if unit.shard.columns is None else unit.shard.columns.to_pylist()
        self.ids = {}  # by row
        for row, ids, own in zip(unit.shard.rows.tolist(), unit.shard.ids, self.columns, strict=True):
            prompt = own.get("prompt_length", len(ids))
            chosen = prompt + own.get("chosen_length", len(ids))
            self.ids[row] = [part.tolist() for part in (ids[:prompt], ids[prompt:chosen], ids[chosen:]) if len(part)]

    @property
    def texts(self):
        decode = self._reference.tokenizer.decode
        return [[decode(part, skip_special_tokens=False) for part in parts] for parts in self.ids.values()]
