"""Where a prompt ends and its answers begin, in messages."""

from itertools import pairwise

from msgspec.structs import replace

from sft_assets.core.errors import RowRejected
from sft_assets.rows.conversation import Message
from sft_assets.rows.dialects.messages import with_context
from sft_assets.rows.prompted.pair_sides import Sides, is_question


def start_of_answers(chosen: list[Message], rejected: list[Message], sides: Sides) -> int:
    """Returns how many messages of two conversations are their prompt.

    That is all up to the last question. Of whole conversations it is also the calls and results that both go on with.
    """
    require_answer(chosen, "the chosen side")
    require_answer(rejected, "the rejected side")
    shared = 0
    for one, other in zip(chosen, rejected, strict=False):
        if one is not other and one != other and _meaning(one) != _meaning(other):
            break
        shared += 1
    latest = min(shared, len(chosen) - 1, len(rejected) - 1)
    if sides.prompt:
        has_system_column = chosen[0].role == "system" and sides.prompt[0].role != "system"
        given = len(with_context(sides.prompt, {}).messages) + has_system_column
        if given <= latest and chosen[given].role == rejected[given].role == "assistant":
            return given
    for start in range(latest, -1, -1):
        follows_context = start == 0 or chosen[start - 1].role != "assistant"
        if follows_context and chosen[start].role == rejected[start].role == "assistant":
            if not any(map(is_question, chosen[start:] + rejected[start:])):
                return start
            break
    raise RowRejected("different_prompts", f"the two sides differ at message {shared + 1}, before their last answers")


def _meaning(message: Message) -> Message:
    """Returns a message without what may differ between two copies of it, such as a time or a flag."""
    name = message.extra and message.extra.get("name")
    return replace(message, trainable=True, untrained=(), role_name="", extra={"name": name or None})


def start_of_last_answer(messages: list[Message]) -> int:
    """Returns where a conversation's completion starts, if its prompt is stored apart, or else its last answer."""
    asked = max((turn for turn, message in enumerate(messages) if is_question(message)), default=0)
    if not messages[asked].trainable:
        for turn in range(asked + 1, len(messages)):
            if messages[turn].trainable and messages[turn].role == "assistant":
                return turn
    start = len(messages) - 1
    while start and messages[start - 1].role == "assistant" and messages[start - 1].trainable:
        start -= 1
    return start


def require_answer(messages: list[Message], what: str) -> None:
    if not messages or messages[-1].role != "assistant":
        raise RowRejected("no_answer", f"{what} doesn't end with an answer")


def without_repeated_prompt(messages: list[Message]) -> list[Message]:
    """Returns a prompt and its completion, less what the completion repeats because it is a whole conversation."""
    for stop, (asked, following) in enumerate(pairwise(messages), 1):
        if is_question(asked) and not asked.trainable and following.trainable and following.role in ("system", "user"):
            return messages[: stop - _repeated(messages[:stop], messages[stop:])] + messages[stop:]
    return messages


def _repeated(prompt: list[Message], completion: list[Message]) -> int:
    """Returns how many of a prompt's last messages a completion starts with. A lone question may be anywhere."""
    asked, said = ([(own.role, own.content.strip()) for own in part] for part in (prompt, completion))
    if len(asked) == 1:
        return int(asked[0] in said)
    return next((count for count in range(len(asked), 0, -1) if asked[-count:] == said[:count]), 0)
