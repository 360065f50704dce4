"""A batch of conversations to ids and segments."""

from collections.abc import Collection, Sequence
from functools import cached_property
from operator import attrgetter

from sft_assets.chat.aligner import Aligner
from sft_assets.chat.labels.align import encode_literal_parts
from sft_assets.chat.labels.builtin import label_completion, label_freqformer
from sft_assets.chat.labels.frames import Frames
from sft_assets.chat.labels.labelled import LabelledText
from sft_assets.chat.labels.proven import ProvenLabeller
from sft_assets.chat.labels.untrained import mark_untrained
from sft_assets.chat.preparer import MAX_SPLIT_CHARACTERS, Preparer, too_large_to_split
from sft_assets.core.encoded_rows import EncodedRows
from sft_assets.core.errors import ROW_ERRORS, RowRejected, UserError, as_rejection
from sft_assets.core.notes import CONTROL_TEXT, Note
from sft_assets.recipe.source import ChatOptions
from sft_assets.rows.conversation import Conversation
from sft_assets.rows.dialects.accounting import notes_of_unread, notes_of_unused
from sft_assets.tokenizer.text_encoder import TextEncoder

JOINED_BARE = Note(
    "joined_bare",
    "a prompt and its completion were joined as they are, though the tokenizer has a chat template",
    "as_chat",
    "Set `as_chat: true` to make them turns under the template, or `as_chat: false` to keep them so.",
)
# Every row is asked for these, and `map` takes half as long as a generator.
_UNTRAINED_SPANS, _FUNCTIONS = attrgetter("untrained"), attrgetter("functions")


class BatchEncoder(Preparer):
    def __init__(self, text_encoder: TextEncoder, options: ChatOptions) -> None:
        super().__init__(options)
        self._text = text_encoder
        self._info = text_encoder.info
        self._leaves_rows_alone = options.reasoning == "template" and not options.split_turns
        self._plain_frames: Frames | None = None

    def encode(self, conversations: Sequence[Conversation]) -> EncodedRows:
        """Labels each conversation's text, and encodes many texts at once."""
        aligner = Aligner(self._text)
        rows: list[int] = []
        rejected: dict[int, RowRejected] = {}
        notes: dict[int, Collection[Note]] = {}
        for index, conversation in enumerate(conversations):
            try:
                if plain := self._label_plain(conversation):
                    aligner.add(plain, encode_literal_parts(plain, self._text))
                    rows.append(index)
                    if conversation.notes or plain.notes:
                        notes[index] = self.notes(conversation, [plain])
                    continue
                examples = self.examples(conversation)
                texts = self._label_all(examples)
                literal_parts = [encode_literal_parts(text, self._text) for text in texts]
            except ROW_ERRORS as error:
                rejected[index] = as_rejection(error)
                continue
            for example, text, literal in zip(examples, texts, literal_parts, strict=True):
                context = [turn for turn, message in enumerate(example.messages) if not message.trainable]
                aligner.add(text, literal, context)
            rows += [index] * len(texts)
            if found := self.notes(conversation, texts):
                notes[index] = found
        return EncodedRows(*aligner.finish(), rows, rejected, notes)

    def _label_plain(self, conversation: Conversation) -> LabelledText | None:
        """Labels a row of plain turns that needs no preparing, if one of its shape has gone the long way before."""
        if self._plain_frames is None or not conversation.templated or conversation.unused:
            return None
        has_answer = False
        for message in conversation.messages:
            if not message.trainable or message.untrained:
                return None
            has_answer = has_answer or message.role == "assistant"
        return self._plain_frames.label_plain(conversation) if has_answer else None

    def _label_all(self, examples: list[Conversation]) -> list[LabelledText]:
        """Labels the examples of one row. Rejects it once they hold too much text together."""
        if len(examples) == 1:
            return [self.label(examples[0])]
        texts, characters = [], 0
        for example in examples:
            texts.append(self.label(example))
            characters += sum(map(len, texts[-1].parts))
            if characters > MAX_SPLIT_CHARACTERS:
                raise too_large_to_split(f"over the limit of {MAX_SPLIT_CHARACTERS:,} characters")
        return texts

    def notes(self, conversation: Conversation, texts: list[LabelledText]) -> Collection[Note]:
        """Returns what users should know of a row, each thing once and always in the same order."""
        notes = list(conversation.notes)
        for text in texts:
            notes += text.notes
        if conversation.unused:
            rendered = "".join(part for text in texts for part in text.parts)
            notes += notes_of_unused(conversation.unused, rendered, self._info.templates.values())
        if conversation.template_args:
            notes += notes_of_unread(conversation.template_args, self._info.templates.values())
        if not conversation.templated and conversation.messages[0].content and self._info.templates:
            notes.append(JOINED_BARE)
        return dict.fromkeys(notes) if notes else ()

    def label(self, conversation: Conversation) -> LabelledText:
        if not conversation.templated:
            text = label_completion(conversation, self._eos, self._text.reference)
        elif self._info.built_in_template == "freqformer":
            text = label_freqformer(conversation, self._eos, self._text.reference)
        else:
            with_tools = _lists_tools(conversation)
            text = (self._tool_use if with_tools else self._default).label(conversation, with_tools)
            if self._plain_frames is None and self._leaves_rows_alone and not with_tools:
                self._plain_frames = self._default.proven_frames()
        if any(map(_UNTRAINED_SPANS, conversation.messages)):
            mark_untrained(text, conversation.messages)
        if text.controls and self._options.special_tokens_in_text == "parse":
            text.controls = {}
        elif text.controls:
            text.notes += (CONTROL_TEXT,)
        return text

    def generation_prompt(self, prompt: Conversation) -> str | None:
        """Returns a prompt as a Jinja template writes it for generating, or None if none does."""
        if not prompt.templated or self._info.built_in_template == "freqformer":
            return None
        with_tools = _lists_tools(prompt)
        return (self._tool_use if with_tools else self._default).generation_prompt(prompt, with_tools)

    @cached_property
    def _eos(self) -> str:
        if "eos_token" not in self._info.special_tokens:
            raise UserError(f"{self._info.name} has no EOS token to end an example with.")
        return self._info.special_tokens["eos_token"]

    @cached_property
    def _default(self) -> ProvenLabeller:
        if "default" not in self._info.templates:
            raise UserError(
                f"{self._info.name} has no chat template. Set `tokenizer.chat_template` to `chatml`, "
                "`freqformer` or a .jinja file."
            )
        return self._labeller("default")

    @cached_property
    def _tool_use(self) -> ProvenLabeller:
        return self._labeller("tool_use") if "tool_use" in self._info.templates else self._default

    def _labeller(self, template: str) -> ProvenLabeller:
        constants = self._info.special_tokens | self._options.template_args
        return ProvenLabeller(self._info.templates[template], constants, self._text.reference)


def _lists_tools(conversation: Conversation) -> bool:
    return bool(conversation.tools) or any(map(_FUNCTIONS, conversation.messages))
