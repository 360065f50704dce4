import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest
from msgspec.structs import replace

from sft_assets.published.manifest import Account, MatchSample, TokenAccount, read_manifest
from sft_assets.views.figures import headline_figures, mix_columns
from sft_assets.views.funnel import row_funnel, token_funnel
from sft_assets.views.report import render_report
from sft_assets.views.side_by_side import mark_shared
from sft_assets_tests.support.chats import A, S, U, chat, numbered_chats

ATTACK = "</pre><script>alert(1)</script><img src=x>"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_the_report_is_self_contained_and_users_text_stays_text(space):
    space.allow_rejects()
    space.source("s", [chat(U(ATTACK), A(ATTACK)), chat({"role": "<script>", "content": ""}), *numbered_chats(8)])
    page = Page((space.build(max_length=100, outputs=["freqsft"]).published / "report.html").read_text())
    assert page.text.count(ATTACK) == 2
    assert "unknown_role" in page.text
    assert "svg" in page.tags
    assert not page.tags & {"script", "img", "link"}
    assert not page.attributes & {"src", "href"}
    tokens = sum(map(len, space.ids()))
    assert f"{1 - tokens / 900:.1%}padding at 100" in page.text


def test_what_a_warning_has_in_backticks_is_code_and_still_text(space):
    space.source("s", numbered_chats(3))
    html = rendered(space.build(), warnings=["Set `as_chat`; `<b>` is unused. ```json`"])
    assert "<p>Set <code>as_chat</code>; <code>&lt;b&gt;</code> is unused. ```json`</p>" in html


def rendered(space, **fields):
    return render_report(replace(read_manifest(space.published), **fields), space.published)


def test_the_funnel_goes_from_rows_read_to_rows_written_in_the_order_of_the_stages(space):
    space.source("s", numbered_chats(2))
    accounts = {
        "s": Account(100, 60, 5, {"duplicate": 20, "near_duplicate": 10, "invalid_json": 5}),
        "t": Account(1000, 900, 0, {"contaminated": 1, "filtered": 97, "near_duplicate": 2}),
    }
    manifest = replace(read_manifest(space.build().published), sources=accounts)
    assert [(step.name, -step.change, step.total) for step in row_funnel(manifest)] == [
        ("Read", 0, 1100),
        ("invalid_json", 5, 1095),
        ("filtered", 97, 998),
        ("contaminated", 1, 997),
        ("near_duplicate", 12, 985),
        ("duplicate", 20, 965),
        ("unused", 5, 960),
        ("Written", 0, 960),
    ]
    assert "−97998" in Page(rendered(space, sources=accounts)).text


def test_the_report_accounts_for_every_token(space):
    space.source("s", numbered_chats(2))
    tokens = {
        "s": TokenAccount(1000, 500, 1230, {"max_length": 20}, {"duplicate": 50}, {"sample": 200}),
        "t": TokenAccount(100, 0, 60, {"wrap": 9}, {"duplicate": 30}, {"tail": 1}),
    }
    steps = token_funnel(replace(read_manifest(space.build().published), tokens=tokens))
    assert [(step.name, step.change, step.total) for step in steps] == [
        ("Read", 0, 1100),
        ("duplicate", -80, 1020),
        ("repeated", 500, 1520),
        ("max_length", -20, 1500),
        ("wrap", -9, 1491),
        ("sample", -200, 1291),
        ("tail", -1, 1290),
        ("Written", 0, 1290),
    ]
    assert steps[1].sources == [("s", 50), ("t", 30)]
    by_source = (
        Page(rendered(space, tokens=tokens, sources=dict.fromkeys("st", Account(1, 1, 0, {}))))
        .text.partition("By source")[2]
        .split()
    )
    assert " ".join(by_source[1:9]) == "s1,000 50 500 20 0 200 0 1,230"


def test_held_out_rows_that_share_a_question_with_training_are_counted(space):
    space.source("s", numbered_chats(2))
    assert "first question" not in (space.build().published / "report.html").read_text()
    assert "In 1,204 of the held-out rows, the first question is also" in rendered(space, shared_prompts=1204)


def test_the_words_that_a_pair_shares_are_marked():
    assert mark_shared("So: one, two three four five! Six six.", "ONE two three four five") == (
        [("So: ", False), ("one, two three four five", True), ("! Six six.", False)],
        [("ONE two three four five", True)],
    )
    assert mark_shared("床前明月光，好", "啊床前明月光")[1] == [("啊", False), ("床前明月光", True)]
    assert mark_shared("Why not?", "why not") == ([("Why not", True), ("?", False)], [("why not", True)])
    assert mark_shared("", "a") == ([], [("a", False)])


def test_matches_are_shown_as_text_from_the_lowest_score_up(space):
    space.source("s", numbered_chats(2))
    matches = [
        MatchSample("near_duplicate", "s:a:1", "s:a:2", 0.97, "plain", "plainer"),
        MatchSample("near_duplicate", f"s:{ATTACK}:3", "s:a:4", 0.81, ATTACK, ATTACK),
        MatchSample("contaminated", "s:a:5", "quiz:b:6", 0.65, "a\u202eb", "c"),
    ]
    page = Page(rendered(space.build(), matches=matches, settings={"dedup": {"near": 0.8}}))
    assert re.findall(r"\b0\.(?:97|81|65)\b|near: 0.8", page.text) == ["0.65", "near: 0.8", "0.81", "0.97"]
    assert (page.text.count(ATTACK), "a\\u202eb" in page.text) == (3, True)
    assert page.tags & {"script", "img", "mark"} == {"mark"}


def test_the_first_releases_manifest_still_renders():
    folder = Path(__file__).parents[1] / "fixtures/v1/dataset"
    assert "Rows read" in render_report(read_manifest(folder), folder)


def test_a_build_shows_its_rules_and_both_kinds_of_match(space):
    question = "How many legs have three cats and two hens between them?"
    story = " ".join(f"word{number}" for number in range(60))
    rows = [
        chat(U(question), A("16")),
        chat(U("Go"), A(story)),
        chat(U("Go"), A(f"{story} end")),
        chat(U("Hi"), A("No")),
    ]
    space.source("s", rows, drop_matching={"assistant": "^No"}, replace={"Go": "Tell"})
    space.recipe["benchmarks"] = {"quiz": {"path": str(space.write("quiz.jsonl", [{"text": question}]))}}
    report = (space.build(dedup="near", decontaminate=["quiz"]).published / "report.html").read_text()
    text = " ".join(Page(report).text.split())
    assert "s drop_matching.assistant 410 s replace.Go 302" in text
    assert "Left out s:s.jsonl:1" in text
    assert "The benchmark's item quiz:quiz.jsonl:1" in text
    assert "Kept s:s.jsonl:2" in text
    assert (report.count(f"<mark>{question[:-1]}</mark>"), report.count(f"{story}</mark>")) == (2, 2)


def test_only_the_figures_that_apply_are_shown(space):
    def shown(**settings):
        manifest = read_manifest(space.build(**settings).published)
        return [own.label for own in headline_figures(manifest)], [own.title for own in mix_columns(manifest)]

    space.source("s", [{"text": f"Document {number}."} for number in range(20)])
    assert shown(chunk=8) == (
        ["training examples", "training tokens", "rows rejected"],
        ["Tokens", "Rows read", "Written"],
    )
    assert "by length" not in rendered(space)
    space.source("s", numbered_chats(20))
    assert shown(chunk=None, pack=True, max_length=128, validation={"rows": 2}, epochs=2) == (
        ["training packs", "training tokens", "of them trained", "pack held out", "rows rejected", "padding at 128"],
        ["Tokens", "Trained", "Epochs", "Tokens held out", "Rows read", "Written"],
    )


# The lowest WCAG contrast of any text against what lies behind it, and whatever scrolls sideways.
MEASURE = """() => {
    const rgba = colour => {
        const [r, g, b, alpha = 1] = colour.match(/[\\d.]+/g).map(Number), most = colour.startsWith("rgb") ? 255 : 1;
        return [r / most, g / most, b / most, alpha];
    };
    const over = (top, under) => [0, 1, 2].map(i => top[i] * top[3] + under[i] * (1 - top[3]));
    const ground = own => rgba(getComputedStyle(own).backgroundColor);
    const behind = own => own ? over(ground(own), behind(own.parentElement)) : [1, 1, 1];
    const linear = value => value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4;
    const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
    const hasText = own => [...own.childNodes].some(node => node.nodeType == 3 && node.data.trim());
    const contrasts = [...document.body.querySelectorAll("*")].filter(hasText).map(own => {
        const style = getComputedStyle(own), ink = rgba(own.closest("svg") ? style.fill : style.color);
        const ratio = light(over(ink, behind(own))) / light(behind(own));
        return Math.max(ratio, 1 / ratio);
    });
    const scrolling = [...document.querySelectorAll("html, section")].filter(own => own.scrollWidth > own.clientWidth);
    return [Math.min(...contrasts), scrolling.length];
}"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_in_a_browser_all_text_has_contrast_and_nothing_scrolls_sideways(space):
    from playwright.sync_api import sync_playwright

    space.allow_rejects()
    space.source("s", [chat(S("Be brief."), U("Hi"), A("Hello", reasoning_content="Hm")), chat(U("Anyone?"))])
    space.source("a_long_name_" * 8, numbered_chats(9), replace={"Answer": "Reply"})
    space.build(validation={"rows": 2})
    report = rendered(
        space, matches=[MatchSample("near_duplicate", "s:a:1", "s:a:2", 0.97, "a b c d e", "a b c d e f")]
    )
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_content(report)
        for width, scheme in ((390, "dark"), (1280, "light")):
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(color_scheme=scheme)
            contrast, scrolling = page.evaluate(MEASURE)
            assert (contrast >= 4.5, scrolling) == (True, 0), (width, contrast)
