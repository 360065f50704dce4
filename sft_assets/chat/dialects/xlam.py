"""xlam: a `query`, the calls that answer it, and the tools."""

from sft_assets.chat.conversation import Conversation, Message
from sft_assets.chat.dialects.fields import Row, as_text
from sft_assets.chat.dialects.messages import with_context
from sft_assets.chat.dialects.tools import read_calls
from sft_assets.recipe.model import ChatOptions


def matches(row: Row, options: ChatOptions) -> bool:
    return {"query", "answers", "tools"} <= row.keys()


def read(row: Row, options: ChatOptions) -> Conversation:
    question = Message("user", as_text(row["query"], "`query`"))
    return with_context([question, Message("assistant", tool_calls=read_calls(row["answers"]))], row)
