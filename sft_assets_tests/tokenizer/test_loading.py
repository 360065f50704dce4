import shutil

import pytest
from msgspec.structs import replace
from transformers import AutoTokenizer

from sft_assets.core.errors import UserError
from sft_assets.recipe.tokenizer import TokenizerSpec
from sft_assets.stages.upgrade import is_old_and_current, old_tokenizer_fingerprint
from sft_assets.tokenizer.frozen import load_untouched
from sft_assets.tokenizer.loading import load_tokenizer
from sft_assets.tokenizer.reference import Reference
from sft_assets_tests.support.tokenizers import GPT2, SMOL, package_folder

MARKERS = ("<|im_start|>", "<|im_end|>")


@pytest.mark.parametrize("template", ["chatml", "freqformer"])
def test_a_built_in_template_needs_its_markers(template):
    with pytest.raises(UserError, match=r"<\|im_start\|> and <\|im_end\|>.*add_special_tokens"):
        load_tokenizer(TokenizerSpec(name=GPT2, chat_template=template))


def test_the_frozen_folder_is_what_auto_tokenizer_loads(tmp_path):
    frozen = load_tokenizer(TokenizerSpec(name=GPT2, chat_template="chatml", add_special_tokens=MARKERS))
    frozen.save(tmp_path)
    loaded = AutoTokenizer.from_pretrained(tmp_path)
    assert loaded.convert_tokens_to_ids(list(MARKERS)) == [50257, 50258]
    assert (len(loaded), frozen.info.vocab_size, frozen.info.pad_id, loaded.eos_token_id) == (
        50259,
        50259,
        50256,
        50256,
    )
    rendered = loaded.apply_chat_template([{"role": "user", "content": "Hi"}], tokenize=False)
    assert rendered == "<|im_start|>user\nHi<|im_end|>\n"


def test_where_auto_tokenizer_disagrees_the_recipe_chooses():
    def tokens(**choice):
        frozen = load_tokenizer(TokenizerSpec(name=SMOL, **choice))
        return Reference(frozen.definition).encode("x =  12").tolist(), frozen.info.warnings

    saved, warnings = tokens()
    assert "tokenizer.reference" in warnings[0]
    assert tokens(reference="tokenizer.json") == (saved, ())
    assert tokens(reference="transformers") == (AutoTokenizer.from_pretrained(SMOL).encode("x =  12"), ())
    assert tokens(reference="transformers")[0] != saved


def test_a_sentencepiece_model_is_converted(mistral):
    import sentencepiece

    text = "Tea for 2, s'il vous plaît 🫖"
    expected = sentencepiece.SentencePieceProcessor(str(mistral / "tokenizer.model")).encode(text)
    assert Reference(load_tokenizer(TokenizerSpec(name=str(mistral))).definition).encode(text).tolist() == expected


def test_remote_code_is_not_run_unasked(tmp_path):
    (tmp_path / "tokenizer_config.json").write_text(
        '{"tokenizer_class": "Mine", "auto_map": {"AutoTokenizer": ["mine.Mine", null]}}'
    )
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(UserError, match="trust_remote_code"):
        load_tokenizer(TokenizerSpec(name=str(tmp_path)))
    assert not (tmp_path / "ran").exists()


def test_a_tekken_file_is_converted_and_the_warning_about_its_pattern_is_passed_on(tmp_path):
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    shutil.copy(package_folder("mistral_common") / "data" / "tekken_240911.json", tmp_path / "tekken.json")
    (tmp_path / "config.json").write_text('{"model_type": "mistral"}')
    frozen, text = load_tokenizer(TokenizerSpec(name=str(tmp_path))), "'The' tea for 22, s'il vous plaît 🫖"
    expected = Tekkenizer.from_file(tmp_path / "tekken.json").encode(text, bos=True, eos=True)
    assert [frozen.info.bos_id, *Reference(frozen.definition).encode(text), frozen.info.eos_id] == expected
    (warning,) = frozen.info.warnings
    assert "incorrect regex pattern" in warning


def test_a_processors_template_is_found_even_if_the_release_froze_the_folder_without_it(bpe, tmp_path):
    folder = shutil.copytree(bpe, tmp_path / "tokenizer")
    (folder / "chat_template.json").write_text('{"chat_template": "{{ messages }}"}')
    spec = TokenizerSpec(name=str(folder))
    info = load_tokenizer(spec).info
    assert info.templates == {"default": "{{ messages }}"}
    old = replace(info, inputs_fingerprint=old_tokenizer_fingerprint(spec))
    assert is_old_and_current(old, spec)
    assert not is_old_and_current(replace(old, templates={}), spec)


@pytest.mark.parametrize("name", ["bpe", "mistral"])
def test_a_frozen_tokenizer_loads_without_transformers_as_it_does_with_it(name, request, tmp_path, monkeypatch):
    load_tokenizer(TokenizerSpec(name=str(request.getfixturevalue(name)))).save(tmp_path)
    spec = TokenizerSpec(name=str(tmp_path), chat_template="chatml", add_special_tokens=MARKERS, eos_token=MARKERS[1])
    with monkeypatch.context() as patch:
        patch.setattr("sft_assets.tokenizer.loading.view_of", lambda spec: pytest.fail("transformers was asked"))
        quick = load_tokenizer(spec)
    monkeypatch.setattr("sft_assets.tokenizer.loading.load_untouched", lambda folder: None)
    assert quick == load_tokenizer(spec)


@pytest.mark.parametrize("name", ["tokenizer_config.json", "chat_template.jinja", "special_tokens_map.json"])
def test_a_frozen_tokenizer_with_a_file_changed_or_added_is_not_taken_as_it_was(name, bpe, tmp_path):
    load_tokenizer(TokenizerSpec(name=str(bpe), chat_template="chatml")).save(tmp_path)
    assert load_untouched(tmp_path)
    (tmp_path / name).write_text("{}")
    assert load_untouched(tmp_path) is None
