import pyarrow.parquet as pq
import pytest
import yaml
from transformers import AutoTokenizer

from sft_assets.core.errors import UserError
from sft_assets.stages.unit_task import tokenize_units
from sft_assets_tests.support import tokenizers
from sft_assets_tests.support.chats import A, U, chat

PAIRS = [{"input": "a b", "output": "c"}, {"input": "d", "output": "e e e e"}, {"input": "a", "output": "b"}]


@pytest.fixture
def process(script, text_space, toy):
    def run(*flags, rows=PAIRS, config=None, model=toy):
        text_space.write("data.jsonl", rows)
        data = (
            ["--data_config_path", text_space.write("c.yaml", yaml.safe_dump(config))]
            if config
            else ["--training_data_path", "data.jsonl"]
        )
        script("offline-processing", "--model_name_or_path", model, "--output_dir", "o", *data, *flags)
        return pq.read_table(text_space.folder / "o/train_dataset").to_pydict()

    return run


def dataset(*handlers, **more):
    return {
        "data_paths": ["data.jsonl"],
        "data_handlers": [{"name": name, "arguments": arguments} for name, arguments in handlers],
        **more,
    }


def test_input_and_output_become_ids_and_labels_in_contiguous_shards(process, text_space, capsys):
    process("--num_dataset_shards", 3)
    table = process(
        "--max_seq_length",
        4,
        "--num_dataset_shards",
        2,
        "--validation_data_path",
        "data.jsonl",
        "--learning_rate",
        "1e-5",
        "--bf16",
    )
    assert table == {
        "input_ids": [[10, 11, 12, 2], [13, 14, 14, 14], [10, 11, 2]],
        "labels": [[-100, -100, 12, 2], [-100, 14, 14, 14], [-100, 11, 2]],
        "attention_mask": [[1] * 4, [1] * 4, [1] * 3],
    }
    shards = {
        path.relative_to(text_space.folder / "o").as_posix(): pq.read_metadata(path).num_rows
        for path in text_space.folder.glob("o/*/*.parquet")
    }
    assert shards == {f"{split}_dataset/ds_0000{n}.parquet": 2 - n for split in ("train", "validation") for n in (0, 1)}
    assert "ignored: --learning_rate --bf16" in capsys.readouterr().err


def test_tokenized_rows_pass_through(process):
    assert process(rows=[{"input_ids": [1, 2], "labels": [-100, 2], "id": "x"}]) == {
        "input_ids": [[1, 2]],
        "labels": [[-100, 2]],
        "id": ["x"],
    }


@pytest.mark.parametrize("value", [{}, [{"a": {}}]], ids=str)
def test_a_column_of_empty_objects_is_named(process, value):
    with pytest.raises(UserError, match="`m` holds an object that is empty in every row"):
        process(rows=[{"input_ids": [1], "labels": [1], "m": value}])
    handler = ("remove_columns", {"column_names": ["m"]})
    assert process(rows=[{"n": 1, "m": value}], config={"datasets": [dataset(handler)]}) == {"n": [1]}


def test_the_text_routes_keep_text_that_is_not_ascii(process):
    assert process("--dataset_text_field", "input", "--packing", "True")["input"] == ["a b</s>", "d</s>", "a</s>"]
    formatted = process("--data_formatter_template", r"问: {{input}}\n答: {{output}}", "--response_template", "答:")
    assert formatted["new_formatted_field"][0] == "问: a b\n答: c</s>"
    flags = ["--instruction_template", "x", "--response_template", "y", "--dataset_conversation_field", "messages"]
    template = r"{% for m in messages %}é {{ m.content }}\n{% endfor %}"
    assert process(*flags, "--chat_template", template, rows=[chat(U("a"), A("b"))]) == {
        "new_formatted_field": ["é a\né b\n"]
    }


def test_the_changed_tokenizer_is_saved(process, text_space):
    process(
        "--add_special_tokens",
        "<x>",
        model=tokenizers.save(text_space.folder / "t", tokenizers.toy_tokenizer(), eos_token="</s>"),
    )
    saved = AutoTokenizer.from_pretrained(text_space.folder / "o/tokenizer")
    assert (saved.pad_token, saved.pad_token_id, saved.convert_tokens_to_ids("<x>")) == ("<PAD>", 15, 16)


@pytest.mark.parametrize(
    "config",
    [
        dataset(
            (
                "apply_custom_jinja_template",
                {"fn_kwargs": {"dataset_text_field": "t", "template": "{{the question}} e"}},
            ),
            ("tokenize", {"remove_columns": "all", "batched": True, "fn_kwargs": {"dataset_text_field": "t"}}),
            ("duplicate_columns", {"fn_kwargs": {"old_column": "input_ids", "new_column": "labels"}}),
            ("skip_large_text", {"fn_kwargs": {"column_name": "labels", "max_length": 4}}),
            rename_columns={"input": "the question"},
        ),
        dataset(
            ("rename_columns", {"column_mapping": {"input": "q"}}),
            (
                "apply_custom_jinja_template",
                {"fn_kwargs": {"formatted_text_column_name": "t", "template": "{{q}} e{{eos_token}}"}},
            ),
            ("tokenize", {"fn_kwargs": {"text_column_name": "t"}}),
            ("select_columns", {"column_names": ["input_ids", "attention_mask"]}),
            ("duplicate_columns", {"fn_kwargs": {"existing_column_name": "input_ids", "new_column_name": "labels"}}),
            ("skip_samples_with_large_columns", {"fn_kwargs": {"column_name": "labels", "max_allowed_length": 4}}),
        ),
    ],
    ids=["version 2", "version 3"],
)
def test_handlers(process, text_space, config):
    ids = [[13, 14, 2], [10, 14, 2]]
    assert process(config={"dataprocessor": {"streaming": True}, "datasets": [config]}) == {
        "input_ids": ids,
        "attention_mask": [[1] * 3] * 2,
        "labels": ids,
    }
    assert pq.read_table(text_space.folder / "o/rejected.parquet", columns=["row", "reason"]).to_pylist() == [
        {"row": 1, "reason": "too_long"}
    ]


def test_weights_that_add_up_to_one_interleave_as_datasets_does(process, text_space):
    import datasets

    parts = [[{"n": 100 * part + row} for row in range(9)] for part in range(3)]
    config = [
        {"data_paths": [str(text_space.write(f"{n}.jsonl", parts[n]))], "sampling": weight}
        for n, weight in enumerate((0.7, 0.2, 0.1))
    ]
    expected = datasets.interleave_datasets(
        [datasets.Dataset.from_list(rows) for rows in parts], [0.7, 0.2, 0.1], 5, stopping_strategy="all_exhausted"
    )
    assert process(config={"dataprocessor": {"sampling_seed": 5}, "datasets": config}) == expected.to_dict()


def test_split(process, text_space):
    train = process(
        rows=[{"n": n} for n in range(10)], config={"datasets": [dataset(split={"train": 0.8, "validation": 0.2})]}
    )["n"]
    validation = pq.read_table(text_space.folder / "o/validation_dataset")["n"].to_pylist()
    assert (len(validation), sorted(train + validation)) == (2, list(range(10)))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (dataset(samplng=1), "unknown key `samplng`. Did you mean `sampling`"),
        (dataset(sampling=0.5), "add up to 1"),
        (dataset(("tokenise", {})), "Did you mean `tokenize`"),
        (
            dataset(("tokenize", {"fn_kwargs": {"dataset_text_field": "text"}})),
            "data.jsonl, row 1: no `text` among input, output",
        ),
        (
            dataset(
                (
                    "apply_custom_jinja_template",
                    {"fn_kwargs": {"dataset_text_field": "t", "template": "{{ input.__class__.__mro__ }}"}},
                )
            ),
            "unsafe",
        ),
    ],
)
def test_a_users_error_goes_to_the_termination_log(process, text_space, monkeypatch, config, message):
    monkeypatch.setenv("TERMINATION_LOG_FILE", str(text_space.write("end.log", "before\n")))
    with pytest.raises(UserError, match=message):
        process(config={"datasets": [config]})
    log = (text_space.folder / "end.log").read_text()
    assert log.startswith("before\n") and message in log


def test_a_run_that_is_stopped_resumes_at_its_unit(process, text_space, monkeypatch):
    def handle_until_ctrl_c(tasks):
        if len(handled) == 3:
            handled.append("Ctrl-C")
            raise KeyboardInterrupt
        handled.extend(task.number for task in tasks)
        return tokenize_units(tasks)

    handled = []
    monkeypatch.setattr("sft_assets.sources.units.UNIT_BYTES", 2000)
    monkeypatch.setattr("sft_assets.stages.tokenize.tokenize_units", handle_until_ctrl_c)
    data = text_space.write("long.jsonl", [{"input": "a", "output": "b c"}, {"input": "d", "output": "e"}] * 150)
    with pytest.raises(KeyboardInterrupt):
        process("--training_data_path", data)
    assert process("--training_data_path", data)["input_ids"] == [[10, 11, 12, 2], [13, 14, 2]] * 150
    assert handled == [0, 1, 2, "Ctrl-C", 3, 4]
    assert not (text_space.folder / "o/.sft-assets").exists()


def test_other_handlers_reuse_nothing_of_a_stopped_run(process, text_space, monkeypatch):
    def stop(*arguments):
        raise KeyboardInterrupt

    data = text_space.write("long.jsonl", [{"input": "a", "output": "b c"}])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("sft_assets.compat.offline.command.write_files", stop)
        process("--training_data_path", data)
    assert process("--training_data_path", data, "--max_seq_length", 2)["input_ids"] == [[10, 11]]


def test_a_column_that_only_later_rows_have_or_fill_is_in_every_shard(process, small_units):
    rows = [{"n": n, "meta": {"a": None}} for n in range(200)] + [{"n": 0.5, "meta": {"b": "x"}, "late": True}]
    table = process("--num_dataset_shards", 3, rows=rows, config={"datasets": [dataset()]})
    assert (table["n"][-2:], table["late"][-2:]) == ([199, 0.5], [None, True])
    assert table["meta"][-2:] == [{"a": None, "b": None}, {"a": None, "b": "x"}]


def test_dataset_split_name_chooses_a_folders_split(process, text_space):
    text_space.write("set/train.jsonl", [{"text": "a"}])
    text_space.write("set/test.jsonl", [{"text": "b"}])
    for split, texts in {"test": ["b"], "train+test": ["a", "b"], "all": ["a", "b"], None: ["a"]}.items():
        assert process(config={"datasets": [{"data_paths": ["set"], "dataset_split_name": split}]}) == {"text": texts}
    with pytest.raises(UserError, match="only the split `train`"):
        process(config={"datasets": [dataset(dataset_split_name="test")]})


@pytest.mark.parametrize("processor", [{"type": "odm"}, {"type": "odm", "odm": {"gamma": 0.1}}])
def test_online_data_mixing_is_refused_by_name(process, processor):
    with pytest.raises(UserError, match="`odm` is not supported"):
        process(config={"dataprocessor": processor, "datasets": [dataset()]})


def test_a_guess_about_a_file_is_shown(process, text_space, capsys):
    text_space.write("x.csv", "Export\n\nn,text\n1,a\n")
    assert process(config={"datasets": [{"data_paths": ["x.csv"]}]}) == {"n": ["1"], "text": ["a"]}
    assert "line `3` was taken as the header" in capsys.readouterr().err
