"""Open Assistant's exports: a tree of replies, of which the best path is read, or a thread."""

import math
from typing import Any

from sft_assets.core.errors import RowRejected
from sft_assets.core.notes import ignorable
from sft_assets.recipe.source import ChatOptions
from sft_assets.rows.conversation import Conversation
from sft_assets.rows.dialects.fields import Row, first_present, is_false, without
from sft_assets.rows.dialects.messages import with_context
from sft_assets.rows.dialects.nested import Object, as_list, as_object, decoded, peek, turns_are_elsewhere
from sft_assets.rows.dialects.translation import Remarks, read_translated, spoken_turn

BOOKKEEPING = frozenset(
    {"lang", "review_count", "review_result", "deleted", "rank", "synthetic", "model_name", "emojis", "labels"}
    | {"events", "detoxify", "tree_state", "origin"}
)
OTHER_REPLIES = ignorable(
    "other_replies", "only the best-ranked path of a tree is trained, and its other {subject} are not"
)
_NODE_KEYS = BOOKKEEPING | {"text", "replies", "message_id", "parent_id", "user_id", "message_tree_id", "created_date"}
_ASKERS = ("prompter", "user", "human")


def matches(row: Row, options: ChatOptions) -> bool:
    if "role" not in row and "prompt" not in row and "thread" not in row:
        return False
    is_oasst = _is_message(row) or _is_message(peek(row.get("prompt"))) or _is_thread(row)
    return is_oasst and not turns_are_elsewhere(row, options, "prompt", "replies", "thread")


def _is_message(node: Object) -> bool:
    """Tells whether this is the root of a tree, or a message from a table of them."""
    role = node.get("role")
    if role in _ASKERS and _is_tree(node) and "instruction" not in node:
        return True
    return "text" in node and (role == "prompter" or (role == "assistant" and "parent_id" in node))


def _is_tree(node: Object) -> bool:
    replies = decoded(node.get("replies"))
    return isinstance(replies, list) and all(map(peek, replies[:1]))


def _is_thread(row: Row) -> bool:
    thread = as_list(row.get("thread"))
    return bool(thread) and peek(thread[0]).get("role") == "prompter"


def read(row: Row, options: ChatOptions) -> Conversation:
    remarks = Remarks()
    if _is_thread(row):
        path = [as_object(node, "a message", "bad_message") for node in as_list(row["thread"])]
    else:
        path = _best_path(_root(row), remarks)
        remarks.set_aside += [row["role"]] if _is_message(row) else []  # it is read, though it is a column
    if any(map(_is_withdrawn, path)):
        raise RowRejected("nothing_to_train", "a message that the answer follows was deleted, or failed its review")
    return remarks.attach(with_context(read_translated(list(map(_turn, path)), options), row))


def _root(row: Row) -> Object:
    if not _is_message(row):
        return peek(row["prompt"])
    if row.get("parent_id") or row["role"] == "assistant" or not _is_tree(row):
        raise RowRejected(
            "unknown_shape",
            "the row is one message of an Open Assistant tree, and no key joins rows. Use the export of whole trees "
            "(*.trees.jsonl.gz), or set `column: text` to train on each message as plain text.",
        )
    return row


def _best_path(root: Object, remarks: Remarks) -> list[Object]:
    """Returns the messages from the root down through each best reply. The path ends in an answer."""
    path = [root]
    while replies := _replies(path[-1]):
        usable = [reply for reply in replies if _is_usable(reply)]
        best = min(usable, key=_rank, default=None)
        if others := [reply for reply in replies if reply is not best]:
            remarks.add(OTHER_REPLIES, "replies", *others)
        if best is None:
            break
        if best.get("role") == path[-1].get("role"):
            raise RowRejected("bad_message", f"message {len(path) + 1} has the role of the one that it replies to")
        path.append(best)
    if len(path) == 1:
        raise RowRejected("no_answer", "the tree's prompt has no reply that was kept")
    return path


def _replies(node: Object) -> list[Object]:
    return [as_object(reply, "a reply", "bad_message") for reply in as_list(node.get("replies"))]


def _is_usable(reply: Object) -> bool:
    """Tells whether a reply was kept, and is an answer or has one."""
    if _is_withdrawn(reply):
        return False
    return reply.get("role") not in _ASKERS or not all(map(_is_withdrawn, _replies(reply)))


def _is_withdrawn(node: Object) -> bool:
    """Tells whether a message was deleted, or reviewers marked it as spam."""
    return str(node.get("deleted")).lower() in ("true", "1") or is_false(node.get("review_result"))


def _rank(reply: Object) -> float:
    """Returns a reply's rank, where 0 is the best. One without a rank comes last."""
    rank: Any = reply.get("rank")
    try:
        number = math.inf if rank is None else float(rank)
    except (TypeError, ValueError, OverflowError):
        raise RowRejected("bad_field", f"`rank` should be a number, not {rank!r:.60}") from None
    return math.inf if math.isnan(number) else number


def _turn(node: Object) -> Object:
    role, text = node.get("role"), first_present(node, "text", "content")
    turn = {"role": "user" if role == "prompter" else role, "content": text}
    if role == "assistant":  # it may have a `weight` or reasoning
        turn = without(node, *_NODE_KEYS) | turn
    return spoken_turn(turn, "a message")
