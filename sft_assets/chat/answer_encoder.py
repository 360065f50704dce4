"""Prompts and their answers to ids, with each prompt stored once.

Each answer is encoded in its whole conversation, as chat is, and the ids are cut afterwards. So they are the template's
and the tokenizer's own, whatever either does where the answer begins.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

import numpy as np
from msgspec.structs import replace

from sft_assets.chat.aligner import Aligner
from sft_assets.chat.batch_encoder import BatchEncoder
from sft_assets.chat.labels.align import encode_literal_parts
from sft_assets.chat.labels.labelled import LabelledText, pack_label, turn_of
from sft_assets.chat.labels.locate import REASONING_STRIPPED
from sft_assets.core.encoded_rows import EncodedRows
from sft_assets.core.errors import ROW_ERRORS, RowRejected, as_rejection
from sft_assets.core.notes import Note
from sft_assets.core.ragged import Ragged, offsets_of, owners_of
from sft_assets.core.segments import SegmentKind, in_answer, stops_of, windows
from sft_assets.rows.answered import answered
from sft_assets.rows.conversation import Conversation, Message
from sft_assets.tokenizer.text_encoder import TextEncoder

# A prompt and its answers, of which every row of a batch has as many: none, one or two.
Asked = tuple[Conversation, Sequence[list[Message]]]

_EARLIER_REASONING_STRIPPED = Note(
    REASONING_STRIPPED.topic,
    "the template strips the {subject} of earlier answers",
    "ignore_fields",
    "It does so in generating too. If that is as it should be, set `ignore_fields: [{subject}]`.",
    "reasoning",
)
_DOUBLED_END = Note(
    "doubled_end",
    "an answer spells its own {subject}, and so ends with two",
    "ignore_fields",
    "`replace` can take it out of the text. If two are meant, set `ignore_fields: [{subject}]`.",
    "end_token",
)
_SIDES = ("chosen", "rejected")
_KIND_BITS = 0xFF
_END_TOKENS = 5  # in which to look for a second end token


@dataclass
class _Labelled:
    """The rows of a batch that could be labelled, and the others."""

    rows: list[int] = field(default_factory=list)
    rejected: dict[int, RowRejected] = field(default_factory=dict)
    notes: dict[int, Collection[Note]] = field(default_factory=dict)


class AnswerEncoder:
    def __init__(self, text_encoder: TextEncoder, chat: BatchEncoder) -> None:
        self._text = text_encoder
        self._chat = chat
        self._special_ids = frozenset(text_encoder.reference.special_ids.values())

    def encode_prompts(self, prompts: Sequence[Conversation]) -> EncodedRows:
        """Returns each prompt's ids with the generation prompt. None of them is trained."""
        ids, segments, done = self._encode_whole([(prompt, ()) for prompt in prompts])
        segments.values["trained"] = False
        return EncodedRows(ids, segments, done.rows, done.rejected, done.notes)

    def encode_answers(self, batch: Sequence[Asked], answers: int) -> tuple[EncodedRows, np.ndarray]:
        """Returns each row's prompt and then its answers as one example, and their lengths: [examples, 1 + answers]."""
        ids, segments, done = self._encode_whole(batch)
        first_turns = np.repeat(np.array([len(batch[row][0].messages) for row in done.rows], np.int64), answers)
        starts, stops = (bound.reshape(-1, answers) for bound in _answer_bounds(segments, first_turns))
        kept, prompt_lengths = [], []
        for index, (row, start, own_stops) in enumerate(zip(done.rows, starts.min(1), stops.tolist(), strict=True)):
            sides = [ids[index * answers + side][:stop] for side, stop in enumerate(own_stops)]
            try:
                prompt_lengths.append(_prompt_length(sides, int(start)))
                kept.append(index)
            except RowRejected as rejection:
                done.rejected[row] = rejection
                done.notes.pop(row, None)
                continue
            if any(map(self._ends_twice, sides)):
                done.notes[row] = [*done.notes.get(row, ()), _DOUBLED_END]
        ids, segments, lengths = _joined(ids, segments, np.array(kept, np.int64), prompt_lengths, stops[kept])
        return EncodedRows(ids, segments, [done.rows[index] for index in kept], done.rejected, done.notes), lengths

    def _ends_twice(self, ids: np.ndarray) -> bool:
        """Tells whether the last token is a special one, and comes after itself with at most white space between."""
        end, *before = ids[: -_END_TOKENS - 1 : -1].tolist()
        if end not in before or end not in self._special_ids:
            return False
        between = before[: before.index(end)][::-1]
        return not self._text.reference.tokenizer.decode(between, skip_special_tokens=False).strip()

    def _encode_whole(self, batch: Sequence[Asked]) -> tuple[Ragged, Ragged, _Labelled]:
        """Returns the ids and the segments of each answer's whole conversation, or of each prompt that has none."""
        aligner, done = Aligner(self._text), _Labelled()
        for row, (prompt, answers) in enumerate(batch):
            try:
                texts = self._label_answers(prompt, answers) if answers else [self._label_prompt(prompt)]
                literal_parts = [encode_literal_parts(text, self._text) for text in texts]
            except ROW_ERRORS as error:
                done.rejected[row] = as_rejection(error)
                continue
            for text, literal in zip(texts, literal_parts, strict=True):
                aligner.add(text, literal)
            done.rows.append(row)
            if notes := self._chat.notes(prompt, texts):
                done.notes[row] = [_EARLIER_REASONING_STRIPPED if own == REASONING_STRIPPED else own for own in notes]
        return *aligner.finish(), done

    def _label_prompt(self, prompt: Conversation) -> LabelledText:
        return self._chat.label(replace(self._chat.prepared(prompt), awaits_answer=True))

    def _label_answers(self, prompt: Conversation, answers: Sequence[list[Message]]) -> list[LabelledText]:
        if len(answers) == 2 and answers[0] == answers[1]:
            raise RowRejected("identical_pair", "the two answers are the same")
        texts, first_turn = [], len(prompt.messages)
        for side, answer in zip(_SIDES, answers, strict=False):
            try:
                [whole] = self._chat.examples(answered(prompt, answer))
                texts.append(self._chat.label(whole))
            except RowRejected as rejection:
                if len(answers) == 1:
                    raise
                raise RowRejected(rejection.reason, f"on the {side} side, {rejection.detail}") from None
        openings = [_Opening.of(text, first_turn) for text in texts]
        if len(openings) == 2 and openings[0].context != openings[1].context:
            raise RowRejected("different_prompts", "the template writes the prompt differently before each answer")
        self._start_after_generation_prompt(replace(whole, messages=whole.messages[:first_turn]), openings)
        return texts

    def _start_after_generation_prompt(self, prompt: Conversation, openings: list["_Opening"]) -> None:
        """Moves the start of the answers to where a model starts to write, if each text has what it is given."""
        given = self._chat.generation_prompt(prompt)
        if given is None or not all(opening.text.startswith(given) for opening in openings):
            return
        for opening in openings:
            if len(given) != opening.start:
                opening.move_to(max(len(given), len(opening.context)))


@dataclass(slots=True)
class _Opening:
    """Where the answer begins in a labelled text."""

    labelled: LabelledText
    text: str
    run: int  # the answer's first
    start: int  # in characters
    context: str  # the text up to the end of the prompt's last message

    @classmethod
    def of(cls, labelled: LabelledText, first_turn: int) -> "_Opening":
        text = "".join(labelled.parts)
        start = context_stop = 0
        for run, (length, label) in enumerate(zip(labelled.lengths, labelled.labels, strict=True)):
            kind = label & _KIND_BITS
            if kind >= SegmentKind.assistant and turn_of(label) >= first_turn:
                return cls(labelled, text, run, start, text[:context_stop])
            start += length
            if kind != SegmentKind.markup:
                context_stop = start
        raise RowRejected("unplaced", "the template writes nothing of the answer")

    def move_to(self, start: int) -> None:
        """Labels the text anew, so that the answer starts there: after an empty think block, or before a space."""
        labels, run = self.labelled.labels, self.run
        stops = list(accumulate(self.labelled.lengths))
        stops = [*(min(stop, start) for stop in stops[:run]), start, *(max(stop, start) for stop in stops[run:])]
        self.labelled.lengths = [stop - before for before, stop in pairwise([0, *stops])]
        self.labelled.labels = [*labels[:run], pack_label(turn_of(labels[run]), SegmentKind.markup), *labels[run:]]


def _answer_bounds(segments: Ragged, first_turns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the token at which each conversation's answer starts, and that after its last end token; or 0 and 0."""
    owners, stops = owners_of(segments.lengths), stops_of(segments)  # [segments]
    own = np.flatnonzero(in_answer(segments.values) & (segments.values["turn"] >= first_turns[owners]))
    with_answer, first, counts = np.unique(owners[own], return_index=True, return_counts=True)
    bounds = np.zeros((2, len(segments)), np.int64)
    bounds[0, with_answer] = stops[own[first]] - segments.values["length"][own[first]]
    bounds[1, with_answer] = stops[own[first + counts - 1]]
    return bounds[0], bounds[1]


def _prompt_length(sides: list[np.ndarray], start: int) -> int:
    """Returns how many tokens the sides share before the earlier of their answers starts."""
    if not all(map(len, sides)):
        raise RowRejected("empty_answer", "an answer gives no tokens")
    if len(sides) == 2:
        chosen, rejected = sides
        if len(chosen) == len(rejected) and np.array_equal(chosen, rejected):
            raise RowRejected("identical_pair", "the two answers give the same tokens")
        if chosen[:start].tobytes() != rejected[:start].tobytes():  # an answer's first letters merged with the prompt
            start = int(np.argmax(chosen[:start] != rejected[:start]))
    if not start:
        raise RowRejected("no_prompt", "no token comes before the answer")
    return start


def _joined(
    ids: Ragged, segments: Ragged, kept: np.ndarray, prompt_lengths: list[int], stops: np.ndarray
) -> tuple[Ragged, Ragged, np.ndarray]:
    """Joins each kept row's prompt and answers, and returns their ids, segments and lengths.

    `ids` and `segments` are [rows * answers], and `stops` is [kept, answers]. The prompt is taken from the first side.
    """
    answers = stops.shape[1]
    cuts = np.array(prompt_lengths, np.int64)[:, None]
    # All of these are [kept, 1 + answers].
    sources = kept[:, None] * answers + np.array([0, *range(answers)])
    part_starts = np.hstack([np.zeros_like(cuts), np.repeat(cuts, answers, 1)])
    part_stops = np.hstack([cuts, stops])

    row_starts = ids.offsets[sources]
    spans = zip((row_starts + part_starts).ravel().tolist(), (row_starts + part_stops).ravel().tolist(), strict=True)
    values = Ragged.from_rows([ids.values[start:stop] for start, stop in spans], np.uint32).values
    parts = windows(segments.take(sources.ravel()), part_starts.ravel(), part_stops.ravel())
    parts.values["trained"] = np.repeat(part_starts.ravel() > 0, parts.lengths)
    lengths = part_stops - part_starts
    return Ragged(values, offsets_of(lengths.sum(1))), Ragged(parts.values, parts.offsets[:: answers + 1]), lengths
