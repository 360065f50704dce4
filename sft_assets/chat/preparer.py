"""What a source's keys do to a conversation before a template sees it: move its reasoning, and split its turns."""

from operator import attrgetter

from msgspec.structs import replace

from sft_assets.chat.labels.builtin import think_block
from sft_assets.chat.labels.untrained import is_all_context, with_content
from sft_assets.core.errors import RowRejected
from sft_assets.core.segments import MAX_TURNS
from sft_assets.recipe.source import ChatOptions
from sft_assets.rows.conversation import Conversation, Message
from sft_assets.rows.texts import split_reasoning

# Under `split_turns` each example repeats all that came before it, so a row's examples grow as the square of its turns.
MAX_SPLIT_MESSAGES = 1_000_000
MAX_SPLIT_CHARACTERS = 2**27
_UNTRAINED_SPANS = attrgetter("untrained")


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
            raise too_large_to_split(f"{total:,} messages; the limit is {MAX_SPLIT_MESSAGES:,}")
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


def too_large_to_split(what: str) -> RowRejected:
    return RowRejected("too_large", f"under `split_turns`, its examples would hold {what}")


def is_blank(message: Message) -> bool:
    return not (message.tool_calls or message.function_calls or message.content.strip() or message.reasoning.strip())
