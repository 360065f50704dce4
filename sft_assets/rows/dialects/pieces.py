"""Messages as they are read, and the joining of those that are one answer."""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.structs import astuple, replace

from sft_assets.core.notes import Note, ignorable
from sft_assets.core.spans import Span, merge_spans
from sft_assets.rows.conversation import Message

FLAGGED_ALONE = ignorable(
    "flagged_alone",
    "an answer's {subject} is flagged as context, which only text can be alone, so none of that answer is trained",
    "No key trains the rest of it.",
)
_MESSAGE_FIELDS = len(Message.__struct_fields__)


class Piece(Message, frozen=True):
    """A message or a part of one, with what it means for its neighbours and its row. `with_context` acts on that."""

    continues: bool = False  # the answer before it
    is_open: bool = False  # the next answer continues it
    gap: str = ""  # goes between its text and the text that it continues
    is_document: bool = False  # it is trained with no template
    has_settings: bool = False  # it is there for these two, and is no message unless it also has text
    tools: tuple[dict[str, Any], ...] = ()
    template_args: dict[str, Any] | None = None
    notes: tuple[Note, ...] = ()
    set_aside: tuple[Any, ...] = ()


def as_piece(message: Message) -> Piece:
    return message if isinstance(message, Piece) else Piece(*astuple(message))


def as_messages(messages: Iterable[Message]) -> list[Message]:
    """Returns plain messages in place of pieces, less those that hold only settings."""
    plain = []
    for message in messages:
        if not isinstance(message, Piece):
            plain.append(message)
        elif message.content or not message.has_settings:
            plain.append(Message(*astuple(message)[:_MESSAGE_FIELDS]))
    return plain


def has_more_than_text(message: Message) -> bool:
    return bool(message.reasoning or message.tool_calls or message.function_calls)


def aside_if_known(part: dict[str, Any], *keys: str) -> tuple[Any, ...]:
    """Returns a part for `set_aside`, or nothing if it has a key beyond these, so that such a key is still named."""
    return (part,) if all(key in ("type", *keys) or value is None for key, value in part.items()) else ()


def join_answers(messages: Iterable[Message]) -> list[Message]:
    """Joins each run of pieces that is one answer."""
    runs: list[list[Message]] = []
    for message in messages:
        follows_answer = message.role == "assistant" and runs and runs[-1][-1].role == "assistant"
        if follows_answer and _is_same_answer(as_piece(runs[-1][-1]), as_piece(message)):
            runs[-1].append(message)
        else:
            runs.append([message])
    return [run[0] if len(run) == 1 else join(list(map(as_piece, run))) for run in runs]


def _is_same_answer(before: Piece, piece: Piece) -> bool:
    if before.is_document != piece.is_document:
        return False
    if before.tool_calls and not piece.tool_calls:  # templates write calls last, so nothing else can follow one
        return False
    return before.is_open or piece.continues


def join(pieces: Sequence[Piece]) -> Piece:
    """Returns the first piece, with all that the others say. The text of those that are context stays untrained."""
    content = reasoning = ""
    untrained: list[Span] = []
    for piece in pieces:
        if piece.reasoning:
            reasoning += piece.gap + piece.reasoning if reasoning else piece.reasoning
        if piece.content:
            gap = piece.gap if content else ""
            content += gap
            own_spans = piece.untrained if piece.trainable else ((-len(gap), len(piece.content)),)
            untrained += [(len(content) + start, len(content) + stop) for start, stop in own_spans]
            content += piece.content
    joined = replace(
        pieces[0],
        content=content,
        reasoning=reasoning,
        tool_calls=tuple(call for piece in pieces for call in piece.tool_calls),
        trainable=True,
        untrained=(),
        functions="".join(piece.functions for piece in pieces),
        function_calls="\n".join(piece.function_calls for piece in pieces if piece.function_calls),
        extra={key: value for piece in reversed(pieces) for key, value in (piece.extra or {}).items()} or None,
        has_settings=any(piece.has_settings for piece in pieces),
        tools=tuple(tool for piece in pieces for tool in piece.tools),
        template_args={key: value for piece in pieces for key, value in (piece.template_args or {}).items()} or None,
        notes=tuple(note for piece in pieces for note in piece.notes),
        set_aside=tuple(item for piece in pieces for item in piece.set_aside),
    )
    if joined.role != "assistant":
        return joined
    return _with_flags_of(pieces, leave_untrained(joined, untrained))


def _with_flags_of(pieces: Sequence[Piece], joined: Piece) -> Piece:
    """Makes the whole answer context if all of its pieces are, or if one is that no span of the text can cover."""
    context = [piece for piece in pieces if not piece.trainable]
    if not context:
        return joined
    if not any(piece.trainable and (piece.content or has_more_than_text(piece)) for piece in pieces):
        return replace(joined, trainable=False, untrained=())
    subjects = ["reasoning" if piece.reasoning else "tool_calls" for piece in context if has_more_than_text(piece)]
    if not subjects:
        return joined
    return replace(joined, trainable=False, untrained=(), notes=(*joined.notes, *map(FLAGGED_ALONE.about, subjects)))


def leave_untrained(answer: Piece, spans: Sequence[Span]) -> Piece:
    """Makes these spans of an answer's text context. If nothing else is left of it, its end is context too."""
    if not spans or not answer.trainable:
        return answer
    merged = merge_spans([*answer.untrained, *spans])
    if merged == [(0, len(answer.content))] and not has_more_than_text(answer):
        return replace(answer, trainable=False, untrained=())
    return replace(answer, untrained=tuple(merged))
