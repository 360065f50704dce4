"""What pairs, votes and prompts have in common: a prompt that is all context, and any answers apart from it."""

import dataclasses
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from sft_assets.chat.answer_encoder import AnswerEncoder, Asked
from sft_assets.chat.batch_encoder import BatchEncoder
from sft_assets.chat.preparer import is_blank
from sft_assets.core.dataset_rules import DEFAULT_MAX_LENGTH, Rules
from sft_assets.core.encoded_rows import EncodedRows
from sft_assets.core.layouts import Layout, Part, Parts
from sft_assets.core.notes import Finding
from sft_assets.core.ragged import Ragged
from sft_assets.kinds.base import Fit, RowEncoder, RowKind, RowReader, StoredExamples
from sft_assets.kinds.chat import Chat, TemplateEncoder
from sft_assets.kinds.idle_keys import idle_keys
from sft_assets.kinds.prompted_parts import cut_segments, fit_answers, part_columns, stored_parts
from sft_assets.recipe.source import ChatOptions, SourceSpec, TextOptions
from sft_assets.rows.answered import answered
from sft_assets.rows.conversation import Conversation, Message
from sft_assets.rows.edits import FindEdits, edit_conversation
from sft_assets.rows.identity import answers_id, prompt_hash
from sft_assets.rows.rules.base import Outcome, Rule
from sft_assets.rows.texts import RoleText, conversation_texts
from sft_assets.sources.raw import Shape
from sft_assets.tokenizer.frozen import TokenizerInfo
from sft_assets.tokenizer.text_encoder import TextEncoder


class Prompted(RowKind):
    layout: Layout
    has_prompts = True
    default_max_length = DEFAULT_MAX_LENGTH
    roles = Chat.roles

    @abstractmethod
    def prompt_and_answers(self, content: Any) -> Asked:
        """Returns a content's prompt and its answers."""

    @abstractmethod
    def with_parts(self, content: Any, prompt: Conversation, answers: Sequence[list[Message]]) -> Any:
        """Returns a content with another prompt and other answers."""

    @abstractmethod
    def row_parser(self, options: ChatOptions) -> Callable[[Any], Any]:
        """Returns the function that makes a content of a stored row, or raises `RowRejected`."""

    def label_of(self, content: Any) -> bool | None:
        return None

    def reader(self, spec: SourceSpec, shape: Shape) -> RowReader:
        return _Reader(self, spec.chat_options)

    def encode(self, encoder: AnswerEncoder, contents: Sequence[Any]) -> EncodedRows:
        layout = self.layout
        encoded, lengths = encoder.encode_answers(list(map(self.prompt_and_answers, contents)), len(layout.answers))
        labels = np.array([self.label_of(contents[row]) for row in encoded.rows], bool) if layout.has_label else None
        return dataclasses.replace(encoded, columns=part_columns(Parts(layout, lengths, labels)))

    def texts(self, content: Any) -> list[RoleText]:
        prompt, answers = self.prompt_and_answers(content)
        return conversation_texts(answered(prompt, [message for answer in answers for message in answer]))

    def edit_texts(self, content: Any, edit: FindEdits) -> Any:
        prompt, answers = self.prompt_and_answers(content)
        edited = [edit_conversation(Conversation(answer), edit).messages for answer in answers]
        return self.with_parts(content, edit_conversation(prompt, edit), edited)

    def has_something_to_train(self, content: Any) -> bool:
        _, answers = self.prompt_and_answers(content)
        are_alike = len(answers) == 2 and answers[0] == answers[1]
        return not are_alike and not any(all(map(is_blank, answer)) for answer in answers)

    def on_prompt(self, rule: Rule) -> Rule:
        return _OnPrompt(rule, self)

    def prompt_hash(self, content: Any) -> int:
        return prompt_hash(self.prompt_and_answers(content)[0])

    def token_inputs(self, tokenizer: TokenizerInfo) -> dict[str, str]:
        return super().token_inputs(tokenizer) | {"the chat template": tokenizer.template_fingerprint}

    def encoder(self, text_encoder: TextEncoder, spec: SourceSpec, shape: Shape) -> RowEncoder:
        options = spec.chat_options
        encoder = AnswerEncoder(text_encoder, BatchEncoder(text_encoder, options))
        return TemplateEncoder(lambda contents: self.encode(encoder, contents), text_encoder, options)

    def shown_parts(self, length: int, columns: dict[str, Any]) -> list[Part]:
        parts = stored_parts(self.layout, np.array([length]), pa.array([columns]))
        return [part._replace(name=part.title(parts.label_of(0))) for part in parts.of(0)]

    def sequence_lengths(self, lengths: np.ndarray, columns: pa.StructArray | None) -> np.ndarray:
        return stored_parts(self.layout, lengths, columns).sequence_lengths

    def fit(self, stored: StoredExamples, rules: Rules) -> Fit:
        return fit_answers(self.layout, stored, rules)

    def published_segments(
        self, segments: Ragged, columns: pa.StructArray | None, lengths: np.ndarray, rules: Rules
    ) -> Ragged:
        stored_lengths = Ragged(segments.values["length"], segments.offsets).sums()
        return cut_segments(segments, stored_parts(self.layout, stored_lengths, columns), rules.max_length)


class _Reader:
    def __init__(self, kind: Prompted, options: ChatOptions) -> None:
        self._kind, self._parse = kind, kind.row_parser(options)

    def read(self, row: Any) -> Any:
        return self._parse(row)

    def identify(self, content: Any) -> int:
        prompt, answers = self._kind.prompt_and_answers(content)
        return answers_id(prompt, list(answers), self._kind.label_of(content))


class _OnPrompt(Rule):
    """A rule of conversations that acts on a prompt, and so on all of its answers alike."""

    def __init__(self, rule: Rule, kind: Prompted) -> None:
        self.names = rule.names
        self._rule, self._kind = rule, kind

    def apply(self, value: Any) -> Outcome | None:
        prompt, answers = self._kind.prompt_and_answers(value)
        outcome = self._rule.apply(answered(prompt, [Message("assistant")]))  # it checks that an answer has a prompt
        if outcome is None:
            return None
        messages = [replace(message, trainable=False) for message in outcome.value.messages[:-1]]
        edited = replace(outcome.value, messages=messages)
        return replace(outcome, value=self._kind.with_parts(value, edited, answers))


def idle_text_keys(spec: SourceSpec, keys: Sequence[str], kind: str) -> tuple[Finding, ...]:
    """Returns a finding for each key of text that the source sets, and for each of these."""
    return idle_keys(spec, [*TextOptions.model_fields, *keys], f"on {kind}")
