"""The logs of Claude Code and Codex, against the same conversation in OpenAI's form."""

import pytest

from sft_assets_tests.support.chats import A, U, chat
from sft_assets_tests.support.providers import (
    ANSWER,
    HELLO,
    assert_hello_with_warning,
    notes,
    outcomes_of_damage,
    read,
    rejection,
    said,
)
from sft_assets_tests.support.shape_rows import (
    ASSAM,
    event,
    item,
    rollout,
)

SPELLINGS = {
    "claude code, no links": (
        {"events": [{"type": "user", "message": U("Hello")}, {"type": "assistant", "message": A("Bonjour")}]},
        HELLO,
    ),
    "claude code, a subagent's own log": (
        {
            "events": [
                event("1", None, "user", "Hello", isSidechain=True),
                event("2", "1", "assistant", "Bonjour", isSidechain=True),
            ]
        },
        HELLO,
    ),
    "claude code, a command's text and a queued prompt": (
        {
            "events": [
                event("1", None, "user", "<command-name>/greet</command-name>"),
                event("2", "1", "user", "Hello", isMeta=True),
                event("3", "2", "assistant", "Bonjour"),
                {
                    "type": "attachment",
                    "uuid": "4",
                    "parentUuid": "3",
                    "attachment": {"type": "queued_command", "prompt": "Name a tea."},
                },
                event("5", "4", "assistant", "Assam."),
            ]
        },
        chat(U("<command-name>/greet</command-name>"), *HELLO["messages"], *ASSAM["messages"]),
    ),
    "claude code, a compaction": (
        {
            "events": [
                event("1", None, "user", "Hello"),
                event("2", "1", "assistant", "Bonjour"),
                {"type": "system", "subtype": "compact_boundary", "uuid": "3", "logicalParentUuid": "2"},
                event("4", "3", "user", "Name a tea.", isCompactSummary=True),
                event("5", "4", "assistant", "Assam."),
            ]
        },
        chat(*HELLO["messages"], *ASSAM["messages"]),
    ),
    "claude code, links in a circle": (
        {"events": [event("1", "2", "user", "Hello"), event("2", "1", "assistant", "Bonjour")]},
        HELLO,
    ),
    "codex, the earliest logs": ({"events": [{"record_type": "state"}, item("user", "Hello"), *ANSWER]}, HELLO),
    "codex, a turn rolled back": (
        {
            "events": [
                *rollout(item("user", "Hello"), *ANSWER, item("user", "Oops"), item("assistant", "Pardon?")),
                *rollout(item("user", "<turn_aborted>Stopped.</turn_aborted>")),
                {"type": "event_msg", "payload": {"type": "thread_rolled_back", "num_turns": 1}},
                *rollout({"type": "ghost_snapshot"}, item("user", "Name a tea."), item("assistant", "Assam.")),
            ]
        },
        chat(*HELLO["messages"], *ASSAM["messages"]),
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelling_says_what_its_plain_form_does(name):
    row, plain = SPELLINGS[name]
    assert said(row) == said(plain)


def test_what_a_log_holds_beside_its_conversation_is_set_aside_and_named():
    events = [
        {"type": "file-history-snapshot", "snapshot": {}},
        event("1", None, "user", "Caveat", isMeta=True),
        hello := event("2", "1", "user", "Hello"),
        event("3", "2", "assistant", "Overloaded", isApiErrorMessage=True),
        bonjour := event("4", "3", "assistant", "Bonjour", "m1"),
        event("4", "3", "assistant", "Bonjour", "m1", sessionId="resumed"),
        event("5", "4", "user", "Name a coffee."),
        event("6", "5", "assistant", "Java.", "m2"),
        question := event("7", "4", "user", "Name a tea."),
        answer := event("8", "7", "assistant", "Assam.", "m3"),
        event("9", None, "assistant", "Searching.", "m4", isSidechain=True),
        event("10", "8", "user", "Bye"),
    ]
    row = {"events": events}
    assert said(row) == said(chat(*HELLO["messages"], *ASSAM["messages"]))
    kinds = ["abandoned", "file-history-snapshot", "meta", "repeated", "sidechain", "synthetic", "unanswered"]
    assert sorted(notes(row)) == [("other_events", kind) for kind in kinds]
    set_aside = read(row).set_aside
    assert [event for event in events if event not in set_aside] == [hello, bonjour, question, answer]


@pytest.mark.parametrize(
    ("row", "topic", "subject"),
    [
        (
            {
                "events": [
                    event("1", None, "user", "Hello"),
                    event("2", "1", "assistant", {"type": "redacted_thinking", "data": "c2ln"}),
                    event("3", "2", "assistant", "Bonjour"),
                ]
            },
            "hidden_reasoning",
            "redacted_thinking",
        ),
    ],
)
def test_what_cant_be_trained_is_a_warning_that_ignore_fields_settles(row, topic, subject):
    assert_hello_with_warning(row, topic, subject)


@pytest.mark.parametrize(
    ("row", "reason", "named"),
    [
        ({"events": [event("1", None, "user", "Hello")]}, "no_answer", "no answer"),
        ({"events": [{"type": "summary", "summary": "Tea", "leafUuid": "1"}]}, "no_answer", "no answer"),
        ({"events": rollout(item("user", "Hello"), {"type": "whim"})}, "bad_message", "whim"),
    ],
)
def test_what_cant_be_read_is_rejected_by_name(row, reason, named):
    assert rejection(row).startswith(reason)
    assert named in rejection(row)


def test_a_damaged_spelling_is_read_or_rejected_and_never_crashes():
    assert {"read", "bad_message"} <= outcomes_of_damage(SPELLINGS)


def claude_session(name, question, answer):
    messages = [U(question), A(answer)]
    return [{"type": message["role"], "message": message, "sessionId": name} for message in messages]


def codex_session(name, question, answer):
    opening = {"type": "session_meta", "payload": {"id": name}}
    return [opening, *rollout(item("user", question), item("assistant", answer))]


@pytest.mark.parametrize("session", [claude_session, codex_session])
def test_two_sessions_in_one_log_are_not_one_conversation(session):
    joined = {"events": session("a", "Name a tea.", "Assam.") + session("b", "Hello", "Bonjour")}
    assert (said(joined), ("other_events", "abandoned") in notes(joined)) == (said(HELLO), True)
    resumed = {"events": session("a", "Name a tea.", "Assam.") + session("a", "Hello", "Bonjour")}
    assert said(resumed) == said(chat(*ASSAM["messages"], *HELLO["messages"]))
