import errno
import io
import os
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants, file_download

from sft_assets import build
from sft_assets.core.errors import UserError
from sft_assets.sources.hub_client import download, open_hub_file
from sft_assets_tests.support.hub import TOKEN
from sft_assets_tests.support.workspace import contents, lines, parquet, run_cli

CARD = """---
configs:
- config_name: small
  data_files:
  - {split: train, path: small/a-*}
  - {split: sft_math, path: small/m.jsonl}
  - {split: sft_code, path: small/c.jsonl}
- config_name: large
  data_dir: large
---
"""


def words(*texts):
    return lines({"text": text} for text in texts)


CONFIGS = {
    "README.md": CARD,
    "small/a-1.jsonl": words("a"),
    "small/a-2.jsonl": words("b"),
    "small/m.jsonl": words("c"),
    "small/c.jsonl": words("d"),
    "large/train.jsonl": words("e"),
    "large/test.jsonl": words("a"),
}


def first_ids(space, **source):
    space.recipe["sources"] = {"s": {"hub": "org/data", **source}}
    return [ids[0] for ids in space.build().ids()]


@pytest.mark.parametrize(
    ("files", "source", "expected"),
    [
        ({"data/train-00000-of-00001.jsonl": words("a"), "data/test-00000-of-00001.jsonl": words("b")}, {}, [10]),
        ({"train.jsonl": words("a"), "dev.jsonl": words("b")}, {"split": "validation"}, [11]),
        ({"x.jsonl": words("a"), "y.jsonl": words("b"), "notes.txt": "c", ".gitattributes": ""}, {}, [10, 11]),
        (CONFIGS, {"config": "small"}, [10, 11]),
        (CONFIGS, {"config": "small", "split": "sft_*"}, [12, 13]),
        (CONFIGS, {"config": "small", "split": ["sft_code", "train"]}, [13, 10, 11]),
        (CONFIGS, {"subsets": ["large", "small"]}, [14, 10, 11]),
        (
            {"c/x.jsonl": words("a"), "c-sharp/x.jsonl": words("b"), "go/x.jsonl": words("c")},
            {"subsets": ["go", "c"]},
            [12, 10],
        ),
    ],
)
def test_files_are_resolved_as_datasets_resolves_them(hub, text_space, files, source, expected):
    hub.push("org/data", files)
    assert first_ids(text_space, **source) == expected


def test_the_card_and_the_resolved_recipe_pin_the_commit(hub, text_space, monkeypatch):
    commit = hub.push("org/data", {"train.jsonl": words("a")})
    first_ids(text_space, revision="main")
    assert f"| `org/data` on the Hub | commit `{commit}` |" in (text_space.published / "README.md").read_text("utf-8")
    hub.push("org/data", {"train.jsonl": words("b")})
    monkeypatch.chdir(text_space.folder)
    build(text_space.published / "recipe.yaml")
    assert contents(text_space.folder / "rebuilt/datasets/d") == contents(text_space.published)


def test_a_new_commit_costs_only_its_changed_file_and_a_revision_pins(hub, text_space):
    old = hub.push("org/data", {"a.jsonl": words("a"), "b.jsonl": words("b")})
    first_ids(text_space)
    before = text_space.shards()
    new = hub.push("org/data", {"a.jsonl": words("a"), "b.jsonl": words("c")})
    assert first_ids(text_space) == [10, 12]
    assert len(text_space.shards().items() - before.items()) == 1
    assert text_space.manifest["mix"]["s"]["commit"] == new
    assert first_ids(text_space, revision=old) == [10, 11]


@pytest.mark.parametrize("limit", [None, 10])
def test_only_the_needed_column_and_files_are_fetched(hub, text_space, limit):
    noise = [random.Random(row).randbytes(2000) for row in range(2000)]
    pq.write_table(pa.table({"content": ["a b"] * 2000, "noise": noise}), sink := io.BytesIO(), row_group_size=1000)
    hub.push("org/data", {f"data/train-0000{n}-of-00002.parquet": sink.getvalue() + b"" * n for n in range(2)})
    assert len(first_ids(text_space, column="content", limit=limit)) == (limit or 4000)
    assert sum(hub.bytes_sent.values()) < len(sink.getvalue()) / 4
    assert "data/train-00001-of-00002.parquet" not in hub.bytes_sent or not limit


def test_a_limit_stops_a_large_json_file_early(hub, text_space):
    hub.push("org/data", {"train.jsonl": words("a b c d e") * 600_000})
    assert len(first_ids(text_space, limit=5)) == 5
    assert hub.bytes_sent["train.jsonl"] < 3e6


@pytest.mark.parametrize("honours_ranges", [True, False])
@pytest.mark.parametrize("name", ["a.bin", "data/a@b #1?%20.bin"])
def test_a_range_is_one_request_to_the_pinned_commit(hub, name, honours_ranges):
    data = random.Random(0).randbytes(300_000)
    pinned = hub.push("org/data", {name: data})
    hub.push("org/data", {name: bytes(len(data))})
    hub.honours_ranges = honours_ranges
    with open_hub_file("org/data", pinned, name, len(data), whole=False) as file:
        file.seek(100_000)
        assert file.read(10) + file.read(10) == data[100_000:100_020]
    assert hub.requests == [f"/datasets/org/data/resolve/{pinned}/{name}"]


def test_a_range_is_retried_and_a_lasting_failure_is_reported(hub, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    commit = hub.push("org/data", {"a.bin": b"abc"})
    hub.failures = [("a.bin", 429), ("a.bin", 502)]
    assert open_hub_file("org/data", commit, "a.bin", 3, whole=False).read(3) == b"abc"
    hub.failures = [("a.bin", 503)] * 9
    with pytest.raises(UserError, match="org/data: the Hub answered with HTTP 503"):
        open_hub_file("org/data", commit, "a.bin", 3, whole=False).read(3)


def test_rate_limits_and_server_errors_are_retried(hub, text_space):
    hub.push("org/data", {"retried.jsonl": words("a")})
    hub.failures = [("/api/datasets/org/data", 429), ("/tree/", 500), ("/tree/", 503), ("retried.jsonl", 502)]
    assert first_ids(text_space) == [10]
    assert not hub.failures


def test_a_hub_that_stays_down_is_reported(hub, text_space):
    hub.failures = [("/api/", 503)] * 9
    with pytest.raises(UserError, match="HTTP 503"):
        first_ids(text_space)


def test_a_gated_dataset_is_not_retried_and_no_token_is_shown(hub, text_space, monkeypatch):
    hub.push("org/data", {"gated.jsonl": words("a")}, gated=True)
    monkeypatch.setenv("HF_TOKEN", "hf_wrongsecret")
    with pytest.raises(UserError, match=f"gated.*{hub.url}/datasets/org/data.*HF_TOKEN") as error:
        first_ids(text_space)
    assert "secret" not in str(error.value)
    assert sum("/resolve/" in path for path in hub.requests) == 1
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert first_ids(text_space) == [10]


@pytest.mark.parametrize(
    ("files", "source", "message"),
    [
        (CONFIGS, {"hub": "org/nothing"}, "no dataset org/nothing"),
        (CONFIGS, {"revision": "v9"}, "no such `revision`"),
        (CONFIGS, {}, "Set `config` to one of: small, large"),
        (CONFIGS, {"config": "smal"}, "Did you mean `small`?"),
        (
            CONFIGS,
            {"config": "small", "split": "test"},
            "no split `test`. Set `split` to one or more of: train, sft_math, sft_code",
        ),
        (CONFIGS, {"subsets": ["huge"]}, "no subset `huge`"),
        ({"data.py": "raise SystemExit", "urls/a.txt": "x"}, {}, "script dataset"),
        ({"../../up.jsonl": words("a")}, {}, "not safe"),
        (
            {"README.md": CARD.replace("small/a-*", "/etc/*"), "a.jsonl": words("a")},
            {"config": "small"},
            "outside the repository",
        ),
    ],
)
def test_each_failure_has_its_own_message(hub, text_space, files, source, message):
    hub.push("org/data", files)
    with pytest.raises(UserError) as error:
        first_ids(text_space, **source)
    assert message in str(error.value)


def test_the_environment_names_the_endpoint_and_offline_mode_uses_the_cache(hub, text_space):
    hub.push("org/data", {"train.jsonl": words("a")})
    text_space.recipe["sources"] = {"s": {"hub": "org/data"}}
    environment = {
        "HF_ENDPOINT": hub.url,
        "HF_HOME": str(text_space.folder / "hf"),
        "HF_HUB_CACHE": str(text_space.folder / "hf/hub"),
    }
    assert run_cli("build", text_space.save(), env=environment).returncode == 0
    hub.requests.clear()
    text_space.recipe["root"] = "elsewhere"
    offline = run_cli("preview", text_space.save(), env=environment | {"HF_HUB_OFFLINE": "1"})
    assert "all 1 rows" in offline.stdout, offline.stderr
    assert hub.requests == []


def test_an_offline_build_warns_and_the_next_one_online_reads_the_rest(hub, text_space, monkeypatch):
    commit = hub.push("org/data", {"one.jsonl": words("a"), "two.jsonl": words("b")})
    download("org/data", commit, "one.jsonl")
    with monkeypatch.context() as offline:
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        assert first_ids(text_space) == first_ids(text_space) == [10]
        (warning,) = text_space.manifest["warnings"]
        assert "HF_HUB_OFFLINE is set" in warning
    assert first_ids(text_space) == [10, 11]
    assert text_space.manifest["warnings"] == []
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert first_ids(text_space) == [10, 11]
    assert text_space.manifest["warnings"] == []


def card(parameters):
    return f"---\nconfigs:\n- {{config_name: default, data_files: 'x.*', {parameters}}}\n---\n"


@pytest.mark.parametrize(
    ("name", "content", "parameters"),
    [
        ("x.csv", "a\nb\n", "column_names: [text]"),
        ("x.csv", "old\na\nb\n", "names: [text], header: 0"),
        ("x.csv", "a ; c|1\nb ; c|2\n", "names: [text, n], sep: '|'"),
        ("x.csv", "text,x\ntext,n\na,1\nb,2\n", "skiprows: 1"),
        ("x.csv", "text,content\nc,a\nd,b\n", "usecols: [content]"),
        ("x.csv", "n,text\n'1,2',a\n3\\,4,b\n", "quotechar: \"'\", escapechar: '\\'"),
        ("x.tsv", 'n\ttext\n"1\ta\n2"\tb\n', "quoting: 3"),
        ("x.json", '{"rows": [{"text": "a"}, {"text": "b"}]}', "field: rows"),
        ("x.txt", "a\nb\n".encode("cp500"), "sample_by: line, encoding: cp500"),
        ("x.parquet", parquet([{"text": "c", "content": "a"}, {"text": "d", "content": "b"}]), "columns: [content]"),
    ],
    ids=lambda value: value if isinstance(value, str) and ": " in value[:15] else "",
)
def test_a_cards_parameters_are_honoured(hub, text_space, name, content, parameters):
    hub.push("org/data", {"README.md": card(parameters), name: content})
    assert first_ids(text_space) == [10, 11]
    assert text_space.manifest["warnings"] == []


def test_a_card_can_change_without_its_file_and_the_recipe_overrides_it(hub, text_space):
    hub.push("org/data", {"README.md": card("sample_by: line"), "x.txt": "a\nb\n\nc"})
    assert first_ids(text_space) == [10, 11, 12]
    assert first_ids(text_space, documents="file") == [10]
    hub.push("org/data", {"README.md": card("sample_by: paragraph, keep_linebreaks: true"), "x.txt": "a\nb\n\nc"})
    assert first_ids(text_space) == [10, 12]
    assert "sets `keep_linebreaks`, which is not applied" in text_space.manifest["warnings"][0]


def test_the_top_folders_of_the_parquet_branch_are_configs(hub, text_space):
    texts = {"en/train": "a", "en/train_sft": "b", "fr/partial-train-part0": "c", "fr/partial-train-part1": "d"}
    files = {f"{folder}/0000.parquet": parquet([{"text": text}]) for folder, text in texts.items()}
    hub.push("org/data", {"data.py": ""})
    commit = hub.push("org/data", files, branch="refs/convert/parquet")
    branch = {"revision": "refs/convert/parquet"}
    with pytest.raises(UserError, match="Set `config` to one of: en, fr"):
        first_ids(text_space, **branch)
    assert first_ids(text_space, config="en", **branch) == [10]
    assert first_ids(text_space, config="en", split="train_sft", revision=commit) == [11]
    assert text_space.manifest["warnings"] == []
    assert first_ids(text_space, subsets=["fr"], **branch) == [12, 13]
    assert "converted only the start" in text_space.manifest["warnings"][0]


def test_a_file_of_another_format_is_warned_of_and_a_picture_is_not(hub, text_space):
    hub.push("org/data", {"a.jsonl": words("a"), "b.jsonl": words("b"), "c.csv": "text\nc", "logo.png": ""})
    assert first_ids(text_space) == [10, 11]
    (warning,) = text_space.manifest["warnings"]
    assert "in 1 file, nothing was read" in warning
    assert "It is c.csv." in warning


@pytest.mark.parametrize(
    ("errors", "message"),
    [
        ([RuntimeError("CAS service error")] * 2, None),
        ([RuntimeError("CAS service error: https://cas/x?sig=SECRET")] * 9, r"failed \(CAS service error: \S+/x\)"),
        ([OSError(errno.ENOSPC, "full")], "Hub's cache, .*: No space left on device.*HF_HUB_CACHE"),
        ([RuntimeError(f"I/O error: {os.strerror(errno.ENOSPC)} (os error 28)")], "No space left on device"),
    ],
)
def test_a_broken_transfer_is_retried_and_a_lasting_one_names_its_cause(hub, text_space, monkeypatch, errors, message):
    errors, transfer = list(errors), file_download.http_get

    def failing(*arguments, **options):
        if errors:
            raise errors.pop()
        transfer(*arguments, **options)

    monkeypatch.setattr(file_download, "http_get", failing)
    hub.push("org/data", {"train.jsonl": words("a")})
    if message:
        with pytest.raises(UserError, match=message):
            first_ids(text_space)
    else:
        assert (first_ids(text_space), errors) == ([10], [])
