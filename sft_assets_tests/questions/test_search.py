"""`search` finds what the tokens spell, in any output, and only within one row."""

import json
import shutil
from pathlib import Path

import pytest
from tokenizers import Tokenizer

from sft_assets import open_dataset
from sft_assets.cli.search import run_search
from sft_assets.core.errors import Damaged, UserError
from sft_assets.formats import FORMATS
from sft_assets.tokenizer.reference import Reference
from sft_assets.tokenizer.token_bytes import token_bytes
from sft_assets_tests.support.answers import answer
from sft_assets_tests.support.chats import A, U, call, chat, numbered_chats, tool
from sft_assets_tests.support.tokenizers import frozen
from sft_assets_tests.support.workspace import Workspace

RELEASE = Path(__file__).parents[1] / "fixtures/release_0_1/root/datasets"
ODD = [
    chat(U("Is the zebra striped?"), A('Yes: "斑马" 🦓\nindeed.')),
    chat(U("Horse?"), A("No zebra.", weight=0), U("Sure?"), A("Quite \x1b[31m.")),
    chat(U("Tea"), A("", tool_calls=[call("brew", {"leaf": "zebrawood"})]), tools=[tool("brew")]),
]


def matches(folder, text, regex=False, trained=False, limit=None):
    found = run_search(folder, text, regex, trained, limit, as_json=True)["matches"]
    return [(own.split, own.index, own.source, own.file, own.row) for own in found]


def rows(folder, text, **options):
    return sorted({match[-1] for match in matches(folder, text, **options)})


def by_decoding(folder, text):
    """Decodes each row by itself with the `tokenizers` library."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer/tokenizer.json"))
    found = [
        (split, index, own.source, own.file, own.row)
        for split in json.loads((folder / "manifest.json").read_text())["splits"]
        for index, one in enumerate(open_dataset(folder, split=split))
        for own in one.origins
        if text in tokenizer.decode(one.input_ids[own.start : own.stop].tolist(), skip_special_tokens=False)
    ]
    return list(dict.fromkeys(found))


@pytest.fixture(scope="module")
def packed(tmp_path_factory, bpe):
    space = Workspace(tmp_path_factory.mktemp("packed"), {"name": str(bpe), "chat_template": "chatml"})
    space.source("s", ODD + numbered_chats(40))
    return space.build(
        outputs=[*FORMATS, "messages"], pack=True, max_length=512, validation=0.2, shuffle=True
    ).published


@pytest.mark.parametrize("format", [*FORMATS, "messages"])
def test_any_one_output_gives_the_same_matches(packed, tmp_path, format, monkeypatch):
    monkeypatch.setattr("sft_assets.questions.token_texts.BATCH_TOKENS", 300)
    monkeypatch.setattr("sft_assets.questions.token_texts._TASK_TOKENS", 900)
    others = {*FORMATS, "messages"} - {format}
    copy = shutil.copytree(packed, tmp_path / "copy", ignore=shutil.ignore_patterns(*others))
    for text in ("ebr", "t is 1", '"斑马" 🦓\ni', "马"):
        assert matches(copy, text) == by_decoding(packed, text) != []
    assert rows(copy, "zebra") == [1, 2, 3]
    assert rows(copy, "zebra", trained=True) == [3]
    assert rows(copy, r"(?i)\bZEBRA\b", regex=True) == [1, 2]
    assert rows(copy, "^Quite", regex=True, trained=True) == [2]


def test_nothing_matches_across_two_rows_or_across_what_is_not_trained(packed):
    tokenizer = Tokenizer.from_file(str(packed / "tokenizer/tokenizer.json"))
    seam = "so.<|im_end|>\n<|im_start|>user"
    assert any(seam in tokenizer.decode(one.input_ids.tolist(), False) for one in open_dataset(packed))
    assert matches(packed, seam) == matches(packed, r"(?s)It is.*It is", regex=True) == []
    assert rows(packed, "zebra.<|im_end|>\n<|im_start|>user") == [2]
    assert matches(packed, r"(?s)<\|im_end\|>.", regex=True, trained=True) == []


def test_the_command_shows_a_hit_in_context_as_text(packed, capsys):
    run_search(packed, "Quite \x1b", False, False, None, as_json=False)
    shown = capsys.readouterr().out
    assert "s:s.jsonl:2\n" in shown
    assert "Sure?<|im_end|>↵<|im_start|>assistant↵Quite \\x1b[31m." in shown


def test_json_has_every_match_unless_a_limit_is_given(packed):
    found = answer("search", packed, "It is")
    assert (len(found["matches"]), found["total"]) == (40, 40)
    assert list(found["matches"][0]) == ["split", "index", "source", "file", "row"]
    assert matches(packed, "It is", limit=3) == by_decoding(packed, "It is")[:3]


@pytest.mark.parametrize(("text", "regex"), [("", False), ("(", True), ("\udcff", False)])
def test_a_text_that_is_none_is_an_error(packed, text, regex):
    with pytest.raises(UserError):
        matches(packed, text, regex)


def test_an_id_outside_the_vocabulary_is_damage(packed, tmp_path):
    copy = shutil.copytree(packed, tmp_path / "copy")
    with (copy / "megatron/train.bin").open("r+b") as file:
        file.write(b"\xff" * 4)
    with pytest.raises(Damaged, match="doesn't fit its index or its vocabulary"):
        matches(copy, "a")


@pytest.mark.parametrize("output", ["parquet", "messages"])
def test_each_answer_of_a_pair_follows_its_prompt_and_not_the_other(space, output):
    space.source(
        "p",
        [
            {"prompt": "Fruit?", "chosen": "Plum", "rejected": "Brick"},
            {"prompt": "Plum?", "chosen": "A", "rejected": "B"},
        ],
    )
    folder = space.build(outputs=[output]).published
    assert (rows(folder, "Plum"), rows(folder, "Plum", trained=True), rows(folder, "Brick", trained=True)) == (
        [1, 2],
        [1],
        [1],
    )
    assert rows(folder, "(?s)Plum.*Brick", regex=True) == []
    assert rows(folder, "assistant\nBrick") == ([1] if output == "parquet" else [])


@pytest.mark.parametrize("output", ["megatron", "messages"])
def test_a_document_in_several_chunks(text_space, output):
    text_space.source("s", [{"text": "a b"}, {"text": "c c d e"}, {"text": "a a a"}])
    folder = text_space.build(chunk=4, outputs=[output]).published  # a b EOS c | c d e EOS | a a a EOS
    assert [match[1] for match in matches(folder, "d e")] == ([1] if output == "megatron" else [0, 1])
    assert rows(folder, "^a b", regex=True) == [1]
    run_search(folder, "d e", False, False, None, as_json=False)


def test_sentencepiece_tokens_spell_their_text(mistral):
    tokenizer = frozen(mistral)
    reference = Reference(tokenizer.definition)
    spelled = token_bytes(reference, tokenizer.info.vocab_size)
    text = "Hello,  world\n\t🦓 ꙮ 斑马 <0x41>"
    assert b"".join(spelled.within[id] for id in reference.encode(text)) == f" {text}".encode()
    assert spelled.drops_first_space


def test_a_text_is_found_as_the_tokenizer_normalized_it(space, bpe, tmp_path):
    folder = shutil.copytree(bpe, tmp_path / "nfc")
    definition = json.loads((folder / "tokenizer.json").read_text()) | {"normalizer": {"type": "NFC"}}
    (folder / "tokenizer.json").write_text(json.dumps(definition))
    space.recipe["tokenizer"]["name"] = str(folder)
    space.source("s", [{"text": "cafe"}, {"text": "un cafe\u0301 noir"}])
    assert rows(space.build().published, "cafe\u0301 n") == rows(space.published, "caf\u00e9") == [2]


def test_a_dataset_of_the_release_is_searched_alike():
    for name in ("packed", "text"):
        assert matches(RELEASE / name, "e ") == by_decoding(RELEASE / name, "e ") != []


def test_in_messages_it_finds_an_arguments_name_and_an_argument_named_role(space):
    answer = A("", tool_calls=[call("hire", {"salary_band": 3, "role": "glassblower"})])
    space.source("s", [chat(U("Hi"), A("Hello")), chat(U("Hire"), answer, tools=[tool("hire")])])
    space.build(outputs=["messages"])
    assert rows(space.published, "salary_band") == rows(space.published, "glassblower", trained=True) == [2]
    assert rows(space.published, "assistant") == []
