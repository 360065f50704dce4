"""What a build counts along the way, in words."""

_WORDS = {
    "control_text": "spell a special token in their text, which was kept as text",
    "reasoning_stripped": "lose the reasoning of earlier answers to the template; `split_turns: true` keeps it",
    "unterminated": "have an answer that the template gives no end token, so they don't teach the model to stop",
    "answers_left_out": "of the examples that `split_turns` made were left out, though other answers of their rows were kept",
    "null_fields": "came from Parquet or Arrow structs, where a null argument can't be told from a missing one: nulls were dropped",
}


def describe_notes(key: str, notes: dict[str, int]) -> list[str]:
    return [
        f"{key}: {count:,} {'' if note == 'answers_left_out' else 'rows '}{_WORDS[note]}."
        for note, count in notes.items()
    ]
