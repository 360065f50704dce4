"""One preference pair in every shape that is read, each with its prompt as ChatML renders it."""

import json

from sft_assets_tests.support.chats import A, S, U

END = "<|im_end|>"


def turns(*said):
    return "".join(f"<|im_start|>{role}\n{text}{END}\n" for role, text in said) + "<|im_start|>assistant\n"


ASKED = turns(("user", "2+2?"))
INSTRUCTED = turns(("system", "Add."), ("user", "2+2?"))
FOLLOWED_UP = turns(("user", "Hi"), ("assistant", "Hello"), ("user", "2+2?"))
STRINGS = {"chosen": "4", "rejected": "5"}
LISTS = {"chosen": [A("4")], "rejected": [A("5")]}
WHOLE = {"chosen": [U("2+2?"), A("4")], "rejected": [U("2+2?"), A("5")]}
HISTORY = [U("Hi"), A("Hello")]
TRANSCRIPT = "\n\nHuman: Hi\n\nAssistant: Hello\n\nHuman: 2+2?\n\nAssistant:"
SHAPES = {
    "strings": ({"prompt": "2+2?", **STRINGS}, ASKED),
    "numbers": ({"Prompt": "2+2?", "Chosen": 4, "Rejected": 5}, ASKED),
    "lists": ({"prompt": [U("2+2?")], **LISTS}, ASKED),
    "a string and lists": ({"prompt": "2+2?", **LISTS}, ASKED),
    "whole": (WHOLE, ASKED),
    "spelled": ({"chosen": json.dumps(WHOLE["chosen"]), "rejected": repr(WHOLE["rejected"])}, ASKED),
    "UltraFeedback": ({"prompt": "2+2?", **WHOLE, "messages": WHOLE["chosen"]}, ASKED),
    "a repeated list": ({"prompt": [U("2+2?")], **WHOLE}, ASKED),
    "a conversation beside strings": ({"messages": WHOLE["chosen"], **STRINGS}, ASKED),
    "turns before whole sides": ({"prompt": HISTORY, **WHOLE}, FOLLOWED_UP),
    "a system prompt before whole sides": ({"prompt": [S("Add."), U("2+2?")], **WHOLE}, INSTRUCTED),
    "history": ({"history": [["Hi", "Hello"]], "instruction": "2+2?", "input": "", **STRINGS}, FOLLOWED_UP),
    "Alpaca": ({"instruction": "Add.", "input": "2+2", **STRINGS}, turns(("user", "Add.\n2+2"))),
    "hh-rlhf": ({"chosen": f"{TRANSCRIPT} 4", "rejected": f"{TRANSCRIPT} 5"}, FOLLOWED_UP),
    "hh-rlhf with a prompt": ({"prompt": TRANSCRIPT, "chosen": " 4", "rejected": " 5"}, FOLLOWED_UP),
    "hh-rlhf with a prompt and whole sides": (
        {"prompt": TRANSCRIPT, "chosen": f"{TRANSCRIPT} 4", "rejected": f"{TRANSCRIPT} 5"},
        FOLLOWED_UP,
    ),
    "hh-rlhf from Windows": ({"prompt": TRANSCRIPT.replace("\n", "\r\n"), **STRINGS}, FOLLOWED_UP),
    "orca": ({"system": "Add.", "question": "2+2?", **STRINGS}, INSTRUCTED),
    "orca without a system prompt": ({"system": "", "question": "2+2?", **STRINGS}, ASKED),
    "HelpSteer3": ({"context": [U("2+2?")], "response1": "4", "response2": "5", "overall_preference": -2}, ASKED),
    "its second": ({"context": [U("2+2?")], "response1": "5", "response2": "4", "overall_preference": "1"}, ASKED),
    "OpenAI": (
        {
            "input": {"messages": [S("Add."), U("2+2?")], "tools": []},
            "preferred_output": [A("4")],
            "non_preferred_output": [A("5")],
        },
        INSTRUCTED,
    ),
    "LLaMA-Factory": (
        {
            "conversations": [{"from": "system", "value": "Add."}, {"from": "human", "value": "2+2?"}],
            "chosen": {"from": "gpt", "value": "4"},
            "rejected": {"from": "gpt", "value": "5"},
        },
        INSTRUCTED,
    ),
}
