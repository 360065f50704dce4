"""A batch of conversations to ids and segments."""

from collections.abc import Collection, Sequence
from functools import cached_property
from operator import attrgetter

import numpy as np
from msgspec.structs import replace

from sft_assets.chat.labels.align import LiteralParts, align, encode_literal_parts
from sft_assets.chat.labels.builtin import label_completion, label_freqformer, think_block
from sft_assets.chat.labels.labelled import LabelledText
from sft_assets.chat.labels.proven import ProvenLabeller
from sft_assets.chat.labels.untrained import is_all_context, mark_untrained, with_content
from sft_assets.core.encoded_rows import EncodedRows
from sft_assets.core.errors import ROW_ERRORS, RowRejected, UserError, as_rejection
from sft_assets.core.notes import CONTROL_TEXT, Note
from sft_assets.core.ragged import Ragged
from sft_assets.core.segments import MAX_TURNS, SEGMENT
from sft_assets.recipe.source import ChatOptions
from sft_assets.rows.conversation import Conversation, Message
from sft_assets.rows.dialects.accounting import notes_of_unread, notes_of_unused
from sft_assets.rows.texts import split_reasoning
from sft_assets.tokenizer.text_encoder import TextEncoder

JOINED_BARE = Note(
    "joined_bare",
    "a prompt and its completion were joined as they are, though the tokenizer has a chat template",
    "as_chat",
    "Set `as_chat: true` to make them turns under the template, or `as_chat: false` to keep them so.",
)
# Under `split_turns` each example repeats all that came before it, so a row's examples grow as the square of its turns.
MAX_SPLIT_MESSAGES = 1_000_000
MAX_SPLIT_CHARACTERS = 2**27
_ALIGNED_AT_ONCE = 2**21  # characters. Aligning takes some tens of bytes for each token, and is quicker in the cache.
_RUN_CHARACTERS = 16  # what a labelled run costs there, as against a character
# Every row is asked for these, and `map` takes half as long as a generator.
_UNTRAINED_SPANS, _FUNCTIONS = attrgetter("untrained"), attrgetter("functions")


class Preparer:
    """Does to a conversation what a source's keys ask before any template sees it."""

    def __init__(self, options: ChatOptions) -> None:
        self._options = options

    def prepared(self, conversation: Conversation) -> Conversation:
        """Returns the conversation with its reasoning where the source wants it. Rejects one that is too long."""
        messages = conversation.messages
        if len(messages) > MAX_TURNS:
            raise RowRejected("too_large", f"{len(messages):,} messages; the limit is {MAX_TURNS:,}")
        if self._options.reasoning != "template":
            messages = [self._with_reasoning_moved(message) for message in messages]
            conversation = replace(conversation, messages=messages)
        return conversation

    def examples(self, conversation: Conversation) -> list[Conversation]:
        """Returns the conversation, or with `split_turns` one for each answer. Rejects one with nothing to train."""
        conversation = self.prepared(conversation)
        messages = conversation.messages
        if any(map(_UNTRAINED_SPANS, messages)):
            messages = [replace(each, trainable=False) if is_all_context(each) else each for each in messages]
            conversation = replace(conversation, messages=messages)
        answers = [turn for turn, message in enumerate(messages) if message.role == "assistant" and message.trainable]
        if not answers:
            if any(message.role == "assistant" for message in messages):
                raise RowRejected("nothing_to_train", "every answer has `weight: 0` or `loss: false`")
            raise RowRejected("no_answer", "the conversation has no assistant message")
        if is_blank(messages[answers[-1]]) and all(is_blank(messages[turn]) for turn in answers):
            raise RowRejected("empty_answer", "every answer is empty")
        if not self._options.split_turns:
            return [conversation]
        if (total := sum(answers) + len(answers)) > MAX_SPLIT_MESSAGES:
            raise _too_large_to_split(f"{total:,} messages; the limit is {MAX_SPLIT_MESSAGES:,}")
        context = [replace(message, trainable=False) for message in messages]
        return [
            replace(conversation, messages=[*context[:turn], messages[turn]])
            for turn in answers
            if not is_blank(messages[turn])
        ]

    def _with_reasoning_moved(self, message: Message) -> Message:
        if message.role != "assistant":
            return message
        if self._options.reasoning == "inline":
            content = think_block(message.reasoning) + message.content if message.reasoning else message.content
        else:
            *_, answer = split_reasoning(message.content)
            content = answer if answer == message.content else answer.lstrip()
        return replace(with_content(message, content), reasoning="")


class BatchEncoder(Preparer):
    def __init__(self, text_encoder: TextEncoder, options: ChatOptions) -> None:
        super().__init__(options)
        self._text = text_encoder
        self._info = text_encoder.info

    def encode(self, conversations: Sequence[Conversation]) -> EncodedRows:
        """Labels each conversation's text, and encodes many texts at once."""
        aligner = Aligner(self._text)
        rows: list[int] = []
        rejected: dict[int, RowRejected] = {}
        notes: dict[int, Collection[Note]] = {}
        for index, conversation in enumerate(conversations):
            try:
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

    def _label_all(self, examples: list[Conversation]) -> list[LabelledText]:
        """Labels the examples of one row. Rejects it once they hold too much text together."""
        if len(examples) == 1:
            return [self.label(examples[0])]
        texts, characters = [], 0
        for example in examples:
            texts.append(self.label(example))
            characters += sum(map(len, texts[-1].parts))
            if characters > MAX_SPLIT_CHARACTERS:
                raise _too_large_to_split(f"over the limit of {MAX_SPLIT_CHARACTERS:,} characters")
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


class Aligner:
    """Encodes labelled texts in groups of bounded size."""

    def __init__(self, text_encoder: TextEncoder) -> None:
        self._text = text_encoder
        self._context_turns: list[Sequence[int]] = []
        self._texts: list[LabelledText] = []
        self._literal_parts: list[LiteralParts] = []
        self._characters = 0
        self._done: list[tuple[Ragged, Ragged]] = []

    def add(self, text: LabelledText, literal_parts: LiteralParts, context_turns: Sequence[int] = ()) -> None:
        """Adds a text, of which these turns are not trained."""
        if self._characters > _ALIGNED_AT_ONCE:
            self._align()
        self._context_turns.append(context_turns)
        self._texts.append(text)
        self._literal_parts.append(literal_parts)
        self._characters += sum(map(len, text.parts)) + _RUN_CHARACTERS * len(text.lengths)

    def finish(self) -> tuple[Ragged, Ragged]:
        """Returns the ids and the segments of all the texts."""
        self._align()
        if len(self._done) == 1:
            return self._done[0]
        ids, segments = zip(*self._done, strict=True)
        return Ragged.concatenate(ids, np.uint32), Ragged.concatenate(segments, SEGMENT)

    def _align(self) -> None:
        ids, segments = align(self._texts, self._literal_parts, self._text)
        _leave_context_untrained(self._context_turns, segments)
        self._done.append((ids, segments))
        self._context_turns, self._texts, self._literal_parts, self._characters = [], [], [], 0


def _lists_tools(conversation: Conversation) -> bool:
    return bool(conversation.tools) or any(map(_FUNCTIONS, conversation.messages))


def _too_large_to_split(what: str) -> RowRejected:
    return RowRejected("too_large", f"under `split_turns`, its examples would hold {what}")


def is_blank(message: Message) -> bool:
    return not (message.tool_calls or message.function_calls or message.content.strip() or message.reasoning.strip())


def _leave_context_untrained(context_turns: list[Sequence[int]], segments: Ragged) -> None:
    for index, context in enumerate(context_turns):
        if context:
            own = segments[index]
            own["trained"][np.isin(own["turn"], context)] = False
