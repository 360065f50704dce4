"""Rows to pairs, votes and prompts: what each says, with the prompt apart from its answers."""

from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from sft_assets.core.errors import RowRejected
from sft_assets.core.notes import Note, ignorable
from sft_assets.recipe.source import ChatOptions
from sft_assets.rows import dialects
from sft_assets.rows.answered import Pair, Vote
from sft_assets.rows.conversation import Conversation, Message
from sft_assets.rows.dialects import swift
from sft_assets.rows.dialects.accounting import with_unused, with_unused_columns
from sft_assets.rows.dialects.doubts import doubts_about, doubts_about_cells
from sft_assets.rows.dialects.fields import Row
from sft_assets.rows.dialects.label import read_vote
from sft_assets.rows.dialects.messages import HISTORY_COLUMNS, find_column, with_context
from sft_assets.rows.prompted.answer_start import (
    require_answer,
    start_of_answers,
    start_of_last_answer,
    without_repeated_prompt,
)
from sft_assets.rows.prompted.pair_doubts import doubts_about_prompt, doubts_about_repeats, doubts_about_scores
from sft_assets.rows.prompted.pair_sides import Sides, read_sides, side_columns
from sft_assets.rows.prompted.prompt_columns import (
    joins_bare,
    read_open_transcript,
    read_prompt_columns,
    turns_in,
    with_input_unwrapped,
)

ANSWER_UNUSED = ignorable(
    "answer_unused", "the last {subject} is no part of the prompt, and is not used", subject="answer"
)
FLAGS_UNHEEDED = ignorable(
    "flags_unheeded",
    "an answer's {subject} keep some of it out of the loss, but here an answer counts as a whole",
    "No key heeds them.",
    subject="flags",
)
PROMPT_ANSWERED = Note(
    "prompt_answered",
    "the prompt ends with an {subject}, and what follows it is a second turn of the assistant",
    "ignore_fields",
    "It is not continued. A `transform` can move it into the answers. To keep it, set `ignore_fields: [{subject}]`.",
    "earlier_answer",
)
_DIALECTS_OF_STRINGS = ("alpaca", "xlam", swift.NAME)
# Those that may be read into a conversation without being named.
_CONTEXT_COLUMNS = frozenset({"system", "system_prompt", *HISTORY_COLUMNS})


def to_pair(stored: Any, options: ChatOptions) -> Pair:
    """Reads a pair of any shape. Its answers may be alike, which is for the encoder to tell."""
    row = with_input_unwrapped(dialects.text_row(stored, options))
    sides = read_sides(row, options)
    chosen, rejected = (_conversation(sides, side, row, options) for side in (sides.chosen, sides.rejected))
    start = start_of_answers(chosen.messages, rejected.messages, sides)
    if (chosen.tools, chosen.template_args) != (rejected.tools, rejected.template_args):
        raise RowRejected("different_prompts", "the two sides have different tools or template arguments")

    notes = (*chosen.notes, *rejected.notes, *doubts_about_scores(row), *doubts_about_repeats(sides))
    both = replace(chosen, messages=chosen.messages + rejected.messages[start:], notes=notes)
    if rejected.set_aside:
        both = replace(both, set_aside=chosen.set_aside + rejected.set_aside)
    both = _with_doubts_and_unused(both, row, sides.columns, options)
    prompt, (better, worse) = _split_prompt(both, start, chosen.messages[start:], rejected.messages[start:])
    return Pair(prompt, better, worse)


def to_chosen_side(stored: Any, options: ChatOptions) -> Conversation:
    """Reads a pair's chosen side as chat, and any other row as it is. A prompt that is stored apart is only context."""
    row = with_input_unwrapped(dialects.text_row(stored, options))
    columns = side_columns(row)
    are_scores = columns and not any(isinstance(row[column], str | list | dict) for column in columns[:2])
    if columns is None or (are_scores and dialects.detect_dialect(row, options)):
        return dialects.to_conversation(stored, options)
    sides = read_sides(row, options)
    chosen = _as_context(sides.chosen[: sides.earlier]) + sides.chosen[sides.earlier :]
    conversation = _conversation(sides._replace(prompt=_as_context(sides.prompt)), chosen, row, options)
    dialects.require_prompt(conversation.messages)
    read = [column for column in sides.columns if column not in ("rejected", "non_preferred_output")]
    return _with_doubts_and_unused(conversation, row, read, options)


def to_vote(stored: Any, options: ChatOptions, as_chat: ChatOptions) -> Vote:
    """Reads a conversation of any dialect, and the label of its last answer. `as_chat` is from `unlabelled`."""
    row, label = read_vote(dialects.text_row(stored, options), options)
    if "completion" in row and _has_turns_beside_strings(row, as_chat):
        as_chat = as_chat.model_copy(update={"dialect": "prompt_completion"})
    conversation = dialects.to_conversation(_with_transcript_as_turns(row, options), as_chat)
    conversation = replace(conversation, messages=without_repeated_prompt(conversation.messages))
    require_answer(conversation.messages, "the conversation")
    start = start_of_last_answer(conversation.messages)
    prompt, (completion,) = _split_prompt(conversation, start, conversation.messages[start:])
    return Vote(prompt, completion, label)


def to_prompt(stored: Any, options: ChatOptions, as_chat: ChatOptions) -> Conversation:
    """Reads a prompt, or a conversation less its last answer. `as_chat` is from `unlabelled`."""
    row = with_input_unwrapped(dialects.text_row({"prompt": stored} if isinstance(stored, str) else stored, options))
    conversation = _read_unanswered(row, options, as_chat)
    messages = conversation.messages
    start = len(messages)
    if messages and messages[-1].role == "assistant":
        start = start_of_last_answer(messages)
        conversation = replace(conversation, notes=(*conversation.notes, ANSWER_UNUSED))
    prompt, _ = _split_prompt(conversation, start)
    if prompt.messages[-1].role == "user" and not prompt.messages[-1].content.strip():
        raise RowRejected("no_prompt", "the last question is empty")
    return prompt


def unlabelled(options: ChatOptions) -> ChatOptions:
    """Returns the options under which chat's dialects read a row for these kinds: whatever its label, as turns."""
    return options.model_copy(update={"label": None, "as_chat": not joins_bare(options)})


def _with_transcript_as_turns(row: Row, options: ChatOptions) -> Row:
    """Returns a vote whose prompt is in hh-rlhf's form with that as messages, and any other as it is."""
    prompt, completion = (options.prompt or "prompt").lower(), (options.completion or "completion").lower()
    turns = read_open_transcript(row.get(prompt), options)
    if not (turns and isinstance(row.get(completion), str)):
        return row
    messages = [{"role": turn.role, "content": turn.content} for turn in turns]
    return row | {prompt: messages, completion: row[completion].removeprefix(" ")}


def _has_turns_beside_strings(row: Row, options: ChatOptions) -> bool:
    """Tells whether `prompt` holds messages, and a dialect would take other columns' strings for the prompt instead.

    Those are mostly what the messages were made of, as when `messages` or verl's Parquet keeps them.
    """
    if options.prompt or options.dialect or not turns_in(row.get("prompt"), options):
        return False
    dialect = dialects.detect_dialect(row, options)
    return dialect in _DIALECTS_OF_STRINGS or (dialect == "prompt_completion" and "completion" not in row)


def _read_unanswered(row: Row, options: ChatOptions, as_chat: ChatOptions) -> Conversation:
    """Returns a row's conversation, which need have no answer."""
    has_prompt = options.prompt or _has_turns_beside_strings(row, as_chat)
    dialect = None if has_prompt else dialects.detect_dialect(row, as_chat)
    if dialect not in (None, "messages"):
        return dialects.to_conversation(row, as_chat)
    if dialect and not options.column:
        options = options.model_copy(update={"column": find_column(row, options)})
    if prompt := read_prompt_columns(row, options):
        sides = Sides(prompt.messages, [], [], prompt.columns, prompt.is_text)
    elif side_columns(row) and not options.prompt:
        sides = read_sides(row, options, must_choose=False)
    elif options.prompt and options.prompt.lower() in row:
        raise RowRejected("empty", f"`{options.prompt}` is empty")
    else:
        raise RowRejected("unknown_shape", f"found no prompt in the columns {', '.join(row) or '(none)'}")
    return _with_doubts_and_unused(_conversation(sides, sides.chosen, row, options), row, sides.columns, options)


def _conversation(sides: Sides, side: list[Message], row: Row, options: ChatOptions) -> Conversation:
    """Returns one side after its prompt, with the system prompt and the tools that the row has beside them."""
    conversation = with_context(sides.prompt + side, row)
    if sides.is_text and joins_bare(options):
        if len(conversation.messages) > 1 + len(side) or conversation.tools:
            detail = "a system prompt, a history or tools need a template: remove `as_chat: false`"
            raise RowRejected("dropped_message", detail)
        return replace(conversation, templated=False)
    return conversation


def _with_doubts_and_unused(
    conversation: Conversation, row: Row, read: Collection[str], options: ChatOptions
) -> Conversation:
    """Returns the conversation with what is doubtful about it, and with all of the row that it doesn't hold."""
    notes = doubts_about(conversation) + doubts_about_cells(conversation.messages)
    notes += doubts_about_prompt(row, read, conversation.messages, options)
    if notes:
        conversation = replace(conversation, notes=conversation.notes + notes)
    rest = {name: value for name, value in row.items() if name not in read or not _says_only_text(value)}
    if not rest:
        return conversation
    has_more = conversation.tools or conversation.template_args or not _CONTEXT_COLUMNS.isdisjoint(rest)
    if has_more or not rest.keys().isdisjoint(read):
        return with_unused(conversation, rest, dialects.message_bookkeeping(options), options)
    return with_unused_columns(conversation, rest)


def _says_only_text(value: Any) -> bool:
    """Tells whether a column is a text, or messages that are each a role and a text. Those leave nothing unread."""
    if isinstance(value, list):
        return all(map(_is_plain_turn, value))
    if isinstance(value, dict):
        return _is_plain_turn(value)
    return not (isinstance(value, str) and value.lstrip()[:1] in ("[", "{"))


def _is_plain_turn(entry: Any) -> bool:
    if type(entry) is not dict or len(entry) != 2:
        return False
    return ("role" in entry and type(entry.get("content")) is str) or (
        "from" in entry and type(entry.get("value")) is str
    )


def _split_prompt(
    conversation: Conversation, start: int, *answers: list[Message]
) -> tuple[Conversation, list[list[Message]]]:
    """Returns the first `start` messages as a prompt, which is all context, and the answers with nothing masked."""
    messages = conversation.messages[:start]
    if not any(message.role != "assistant" and (message.content.strip() or answers) for message in messages):
        raise RowRejected("no_prompt", "the row asks nothing")
    notes, whole = conversation.notes, list(answers)
    if answers and messages[-1].role == "assistant":
        notes += (PROMPT_ANSWERED,)
    for index, answer in enumerate(answers):
        masked = [message for message in answer if message.untrained or not message.trainable]
        if masked:
            whole[index] = [replace(message, trainable=True, untrained=()) for message in answer]
            notes += (FLAGS_UNHEEDED,) * any(message.role == "assistant" for message in masked)
    return replace(conversation, messages=_as_context(messages), notes=notes), whole


def _as_context(messages: list[Message]) -> list[Message]:
    return [replace(message, trainable=False, untrained=()) for message in messages]
