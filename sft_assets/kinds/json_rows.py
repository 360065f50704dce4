"""Each kind's examples as JSON objects that any trainer's own template can take, and that read back as they were."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from sft_assets.chat.preparer import Preparer
from sft_assets.core.errors import ROW_ERRORS
from sft_assets.kinds import KINDS
from sft_assets.kinds.prompted import Prompted
from sft_assets.recipe.source import SourceSpec
from sft_assets.rows.answered import answered
from sft_assets.rows.conversation import Conversation, Message
from sft_assets.rows.dialects.fields import Row
from sft_assets.rows.openai_shape import Turn, to_call, to_turn
from sft_assets.sources.raw import Shape


@dataclass(frozen=True)
class JsonStyle:
    """How a dataset and its tokenizer want messages written."""

    last_turn_only: bool
    own_tool_role: bool


class Untokenizer(ABC):
    @abstractmethod
    def examples(self, content: Any, count: int) -> list[Any]:
        """Returns the content of each example that a row's content gave. Its shard has `count` of them."""

    @abstractmethod
    def to_row(self, example: Any) -> Row: ...

    def reads_back(self, row: Row, example: Any) -> bool:
        """Tells whether a source of this kind would read the row as this example."""
        return True


def untokenizer_for(spec: SourceSpec, shape: Shape, style: JsonStyle) -> Untokenizer:
    if shape.kind == "text":
        return _Documents(spec.keep_empty)
    return (_Conversations if shape.kind == "chat" else _PromptsApart)(spec, shape, style)


@dataclass(frozen=True)
class _Documents(Untokenizer):
    keep_empty: bool

    def examples(self, content: list[str], count: int) -> list[str]:
        documents = content if self.keep_empty else list(filter(None, content))
        if len(documents) > count:  # under some tokenizers, white space gives no tokens
            return list(filter(str.strip, documents))
        return documents

    def to_row(self, example: str) -> Row:
        return {"text": example}


class _Templated(Untokenizer):
    def __init__(self, spec: SourceSpec, shape: Shape, style: JsonStyle) -> None:
        self._kind, self._style = KINDS[shape.kind], style
        self._preparer = Preparer(spec.chat_options)
        self._template_args = spec.template_args
        # What reads the rows back: a source with only the keys that their kind needs.
        keys = {"path": "."} if shape.kind == "chat" else {"path": ".", "kind": shape.kind}
        keys_of_strings = keys if shape.kind == "chat" else {**keys, "as_chat": False}
        self._reader = self._kind.reader(SourceSpec.model_validate(keys), shape)
        self._string_reader = self._kind.reader(SourceSpec.model_validate(keys_of_strings), shape)

    @abstractmethod
    def _meaning(self, content: Any) -> Any:
        """Returns all of a content that its ids and its mask depend on."""

    def reads_back(self, row: Row, example: Any) -> bool:
        reader = self._string_reader if isinstance(row.get("prompt"), str) else self._reader
        try:
            found = reader.read(row)
        except ROW_ERRORS:
            return False
        return bool(self._meaning(found) == self._meaning(example))

    def _with_source_arguments(self, conversation: Conversation) -> Conversation:
        if not (self._template_args and conversation.templated):
            return conversation
        own = {key: value for key, value in conversation.template_args.items() if value is not None}
        return replace(conversation, template_args=self._template_args | own)

    def _turns(self, messages: list[Message], weighted: bool = False) -> list[Turn]:
        own_tool_role = self._style.own_tool_role
        return [to_turn(message, weighted, own_tool_role) for message in messages]


class _Conversations(_Templated):
    def examples(self, content: Conversation, count: int) -> list[Conversation]:
        examples = self._preparer.examples(self._with_source_arguments(content))
        return list(map(_with_last_answer_only, examples)) if self._style.last_turn_only else examples

    def to_row(self, example: Conversation) -> Row:
        if not example.templated:
            prompt, completion = example.messages
            return {"prompt": prompt.content, "completion": completion.content}
        return {"messages": self._turns(example.messages, weighted=True), **_context(example)}

    def _meaning(self, content: Conversation) -> Any:
        return _meaning_of(content)


class _PromptsApart(_Templated):
    _kind: Prompted

    def examples(self, content: Any, count: int) -> list[Any]:
        prompt, answers = self._kind.prompt_and_answers(content)
        prepared = self._preparer.prepared
        answers = [prepared(Conversation(answer)).messages for answer in answers]
        return [self._kind.with_parts(content, prepared(self._with_source_arguments(prompt)), answers)]

    def to_row(self, example: Any) -> Row:
        prompt, answers = self._kind.prompt_and_answers(example)
        parts = zip(self._kind.layout.parts, (prompt.messages, *answers), strict=True)
        row: Row = {name: self._turns(own) if prompt.templated else own[0].content for name, own in parts}
        if self._kind.layout.has_label:
            row["label"] = self._kind.label_of(example)
        return row | _context(prompt)

    def _meaning(self, content: Any) -> Any:
        prompt, answers = self._kind.prompt_and_answers(content)
        return [_meaning_of(answered(prompt, answer)) for answer in answers or [[]]]


def _context(conversation: Conversation) -> Row:
    columns = {"tools": conversation.tools, "chat_template_kwargs": conversation.template_args}
    return {name: value for name, value in columns.items() if value}


def _with_last_answer_only(conversation: Conversation) -> Conversation:
    messages = conversation.messages
    last = max(turn for turn, message in enumerate(messages) if message.role == "assistant")
    context = [replace(own, trainable=False) for own in messages[:last]]
    return replace(conversation, messages=[*context, *messages[last:]])


def _meaning_of(conversation: Conversation) -> Any:
    messages = list(map(_meaning_of_message, conversation.messages))
    return messages, conversation.tools, conversation.template_args, conversation.templated


def _meaning_of_message(message: Message) -> Any:
    is_trained = message.role == "assistant" and message.trainable
    plain = replace(
        message, tool_calls=(), role_name="", trainable=is_trained, untrained=message.untrained if is_trained else ()
    )
    return plain, list(map(to_call, message.tool_calls))
