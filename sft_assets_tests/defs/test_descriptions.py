"""What the graph says of its assets, before a run and after it."""

from sft_assets import build_definitions
from sft_assets.defs.runs import JOB, range_tags
from sft_assets_tests.support.chats import numbered_chats


def test_an_asset_is_described_in_the_recipes_terms(text_space):
    text_space.recipe["sources"] = {f"s{number}": {"hub": "org/data"} for number in range(9)}
    text_space.recipe["sources"]["s0"] = {"path": "s3://key:HUSH@bucket/data", "subsets": ["a", "b"]}
    text_space.recipe["tokenizers"] = {"other": {"name": "org/Model_[2]"}}
    text_space.recipe["benchmarks"] = {"quiz": {"path": "quiz.csv"}}
    text_space.dataset |= {"tokenizer": "other", "dedup": "near", "decontaminate": ["quiz"], "outputs": ["parquet"]}
    specs = build_definitions(text_space.save(), key_prefix="p").resolve_all_asset_specs()
    shown = {spec.key.to_user_string(): (spec.group_name, spec.kinds, spec.description) for spec in specs}
    for key, (group, kinds, start) in {
        "p/raw": (
            "p/sources",
            {"s3", "huggingface"},
            "The files of `s0`, `s1`, `s2`, `s3`, `s4`, `s5`, `s6` and 2 more",
        ),
        "p/other/tokens": ("p/other", {"arrow"}, r"Model\_\[2\]'s tokens"),
        "p/d/curated": ("p/d", {"arrow"}, "Leaves out near-duplicates at 0.8, and rows that hold an item of `quiz`."),
        "p/d/parquet": ("p/d", {"parquet"}, "Parquet shards"),
    }.items():
        assert (*shown[key][:2], shown[key][2][: len(start)]) == (group, kinds, start)
    assert all(kinds and description for _, kinds, description in shown.values())


def test_a_run_gives_row_counts_and_the_columns_of_each_parquet_output(space):
    chats = [row | {"label": 7} for row in numbered_chats(3)]
    space.source("chats", [*chats, chats[0]], keep_columns=["label"])
    space.source("pairs", [{"prompt": "Hi", "chosen": "Hello", "rejected": "Go away"}])
    space.dataset |= {"sources": ["chats"], "dedup": {"near": 1}, "outputs": ["parquet"]}
    space.recipe["datasets"]["dpo"] = {"sources": ["pairs"], "outputs": ["parquet"]}
    job = build_definitions(space.save()).resolve_job_def(JOB)
    result = job.execute_in_process(tags=range_tags(["chats", "pairs"]))

    def shown(step, key):
        return result.asset_materializations_for_node(step)[0].metadata[key].value

    steps = ["d__curated", "d__mix", "d__parquet", "d__published", "dpo__parquet"]
    assert [shown(step, "dagster/row_count") for step in steps] == [3, 3, 3, 3, 1]
    chat, pair = (shown(f"{name}__parquet", "dagster/column_schema").columns for name in ("d", "dpo"))
    assert [(column.name, column.type) for column in (*chat, *pair)] == [
        ("input_ids", "list<int32>"),
        ("attention_mask", "list<int8>"),
        ("labels", "list<int32>"),
        ("label", "int64"),
        ("prompt_ids", "list<int32>"),
        ("chosen_ids", "list<int32>"),
        ("rejected_ids", "list<int32>"),
    ]
    assert chat[-1].description == "A kept column."
