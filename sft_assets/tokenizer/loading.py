"""From the recipe's `tokenizer` section to a frozen tokenizer."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from tokenizers import AddedToken, Tokenizer

from sft_assets.core.errors import UserError
from sft_assets.core.paths import stat_of_file
from sft_assets.recipe.tokenizer import BUILT_IN_TEMPLATES, TokenizerSpec
from sft_assets.store.fingerprint import checksum, fingerprint
from sft_assets.tokenizer.auto import AutoTokenizerView, ask_transformers
from sft_assets.tokenizer.awkward_texts import AWKWARD_TEXTS
from sft_assets.tokenizer.frozen import FrozenTokenizer, TokenizerInfo, load_untouched
from sft_assets.tokenizer.template_file import read_template

VERSION = 1  # raise it when the same section gives another frozen tokenizer
CHATML_MARKERS = ("<|im_start|>", "<|im_end|>")
_ASKING = threading.Lock()
_TOKENIZER_SUFFIXES = {".json", ".jinja", ".txt", ".model", ".tiktoken", ".py"}


@dataclass(frozen=True)
class _Original:
    """The tokenizer that `name` gives, before the section's other keys change it."""

    tokenizer: Tokenizer
    special_tokens: dict[str, str]
    templates: dict[str, str]
    commit: str | None = None
    warnings: tuple[str, ...] = ()


def inputs_fingerprint(spec: TokenizerSpec) -> str:
    """Returns a fingerprint of the section and its files. No Hub commit is in it: a Hub tokenizer stays frozen."""
    return fingerprint(VERSION, spec.non_default(), *local_inputs(spec))


def local_inputs(spec: TokenizerSpec) -> tuple[str, str | None]:
    """Returns a fingerprint of the tokenizer's folder, and the template that replaces its own."""
    return _folder_fingerprint(spec.name), _chosen_template(spec)


def _folder_fingerprint(name: str) -> str:
    folder = Path(name)
    files = sorted([*folder.glob("*"), *folder.glob("*/*.jinja")]) if folder.is_dir() else []
    files = [file for file in files if file.suffix in _TOKENIZER_SUFFIXES and not file.is_dir()]
    for file in files:
        stat_of_file(file)  # reading a pipe would wait for ever, here or in transformers
    return fingerprint([(file.name, checksum(file)) for file in files])


def view_of(spec: TokenizerSpec) -> AutoTokenizerView:
    """Returns what transformers says of the tokenizer. It is asked once for each state of the files."""
    if spec.name.startswith(("/", ".")) and not Path(spec.name).is_dir():
        raise UserError(f"tokenizer.name: there is no folder {spec.name}.")
    contents = _folder_fingerprint(spec.name)
    with _ASKING:
        try:
            return _view(spec.name, spec.revision, spec.trust_remote_code, contents)
        except UserError as error:
            if Path(spec.name).is_dir() and not Path(spec.name, "tokenizer.json").exists():
                raise UserError(f"{error}\nThe folder has no tokenizer.json, which most tokenizers need.") from None
            raise


def ask_ahead(spec: TokenizerSpec) -> None:
    """Starts the slow part of loading, for a caller that has something else to wait for."""

    def ask() -> None:
        with suppress(UserError, OSError):  # `load_tokenizer` will meet it again
            if not _frozen_already(spec):
                view_of(spec)

    threading.Thread(target=ask, daemon=True).start()


@lru_cache(maxsize=8)
def _view(name: str, revision: str | None, trust_remote_code: bool, contents: str) -> AutoTokenizerView:
    return ask_transformers(name, revision, trust_remote_code)


def load_tokenizer(spec: TokenizerSpec, spell_markers: bool = False) -> FrozenTokenizer:
    """Returns the section's tokenizer. With `spell_markers`, a built-in template's markers need not be tokens."""
    inputs, template = inputs_fingerprint(spec), _chosen_template(spec)
    original = _original(spec)
    tokenizer, special_tokens = original.tokenizer, original.special_tokens
    tokenizer.add_special_tokens([AddedToken(text, normalized=False, special=True) for text in spec.add_special_tokens])
    if spec.eos_token is not None:
        _make_special(spec.eos_token, spec, tokenizer)
        special_tokens = special_tokens | {"eos_token": spec.eos_token}

    built_in = spec.chat_template if spec.chat_template in BUILT_IN_TEMPLATES else None
    if built_in and not spell_markers:
        _require_markers(spec, tokenizer)
    templates = original.templates if template is None else {"default": template}
    ids = {key: tokenizer.token_to_id(token) for key, token in special_tokens.items()}
    padding_ids = [id for id in (ids.get("pad_token"), ids.get("eos_token")) if id is not None]
    definition = tokenizer.to_str()
    info = TokenizerInfo(
        name=spec.name,
        commit=original.commit,
        vocab_size=max(tokenizer.get_vocab().values()) + 1,
        special_tokens=special_tokens,
        bos_id=ids.get("bos_token"),
        eos_id=ids.get("eos_token"),
        pad_id=padding_ids[0] if padding_ids else 0,
        built_in_template=built_in,
        templates=templates,
        vocabulary_fingerprint=fingerprint(definition),
        template_fingerprint=fingerprint(templates, built_in, special_tokens),
        warnings=original.warnings,
        inputs_fingerprint=inputs,
    )
    return FrozenTokenizer(info, definition)


def _original(spec: TokenizerSpec) -> _Original:
    if frozen := _frozen_already(spec):
        return _Original(_load(frozen.definition), frozen.info.special_tokens, frozen.info.templates)
    view = view_of(spec)
    tokenizer, warnings = _choose_reference(spec, view)
    if view.has_old_pattern:
        warnings += (_old_pattern_warning(spec, view),)
    return _Original(tokenizer, view.special_tokens, view.templates, view.commit, warnings)


def _frozen_already(spec: TokenizerSpec) -> FrozenTokenizer | None:
    """Returns the tokenizer if `name` is one that we froze, such as a dataset's. transformers has no more to say."""
    return load_untouched(Path(spec.name)) if spec.reference != "transformers" else None


def _old_pattern_warning(spec: TokenizerSpec, view: AutoTokenizerView) -> str:
    advice = (
        "No key mends that: load it with `AutoTokenizer.from_pretrained(…, mistral_format=False, "
        "fix_mistral_regex=True)`, save it in a new folder, and name that."
    )
    if view.saved is None:
        advice = "It says so of older tokenizer.json files; one converted from tekken.json has that file's pattern."
    return f"{spec.name}: transformers warns of an incorrect regex pattern in this Mistral tokenizer. {advice}"


def _make_special(eos: str, spec: TokenizerSpec, tokenizer: Tokenizer) -> None:
    """Makes the new EOS a special token, as AutoTokenizer will when it loads the exported folder."""
    id = tokenizer.token_to_id(eos)
    if id is None:
        raise UserError(
            f"tokenizer.eos_token: {spec.name} has no token {eos!r}. Check its spelling, or add it with "
            f"`add_special_tokens: {[*spec.add_special_tokens, eos]}` and resize the model's embeddings."
        )
    token = tokenizer.get_added_tokens_decoder().get(id, AddedToken(eos, normalized=False))
    if not token.special:
        token.special = True
        tokenizer.add_special_tokens([token])


def _chosen_template(spec: TokenizerSpec) -> str | None:
    if spec.chat_template == "tokenizer":
        return None
    path = Path(spec.chat_template)
    if spec.chat_template in BUILT_IN_TEMPLATES:
        path = Path(__file__).with_name(f"{spec.chat_template}.jinja")
    try:
        return read_template(path)
    except UserError as error:
        raise UserError(f"tokenizer.chat_template: {error}") from None
    except (OSError, UnicodeDecodeError):
        raise UserError(
            f"tokenizer.chat_template: can't read {path}. Use `tokenizer`, `chatml`, `freqformer` "
            "or the path of a UTF-8 .jinja file."
        ) from None


def _choose_reference(spec: TokenizerSpec, view: AutoTokenizerView) -> tuple[Tokenizer, tuple[str, ...]]:
    if view.saved is None or spec.reference == "transformers":
        return _load(view.rebuilt), ()
    saved = _load(view.saved)
    # tokenizer_config.json may add tokens that tokenizer.json lacks, or mark its tokens as special.
    saved.add_tokens([AddedToken(**token) for token in view.added_tokens])
    for text, ids in zip(AWKWARD_TEXTS, view.awkward_ids, strict=True):
        if spec.reference is None and saved.encode(text, add_special_tokens=False).ids != ids:
            return saved, (
                f"{spec.name}: AutoTokenizer and tokenizer.json give different ids, such as for {text[:40]!r}. "
                "Using tokenizer.json. Set `tokenizer.reference` to `tokenizer.json` or `transformers` to choose.",
            )
    return saved, ()


def _load(definition: str) -> Tokenizer:
    tokenizer = Tokenizer.from_str(definition)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    if getattr(tokenizer.model, "dropout", None):
        tokenizer.model.dropout = None
    return tokenizer


def _require_markers(spec: TokenizerSpec, tokenizer: Tokenizer) -> None:
    added = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    if missing := [marker for marker in CHATML_MARKERS if marker not in added]:
        raise UserError(
            f"tokenizer.chat_template: `{spec.chat_template}` needs the tokens {' and '.join(missing)}, which "
            f"{spec.name} lacks. Add them with `add_special_tokens: {missing}`, and resize the model's embeddings."
        )
