"""Tables as spreadsheets, `cat` and downloads leave them: the clean file's rows, or a message that names the cause."""

import gzip
import io
import tarfile

import pytest

from sft_assets.core.errors import UserError
from sft_assets_tests.support.workspace import parquet

LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"
WEB_PAGE = '\n<!DOCTYPE html>\n<html lang="en">\n<body>a</body>\n'


def tar_of(content):
    with tarfile.open(fileobj=(sink := io.BytesIO()), mode="w:gz") as archive:
        member = tarfile.TarInfo("rows.jsonl")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return sink.getvalue()


@pytest.mark.parametrize(
    ("content", "topic"),
    [
        ("n,text\n1,a\nn,text\n2,b\nn,text\n", "csv_repeated_header"),
        ('\ufeff"text",\r\n"a",\r\n\ufeff"text",\r\n"b",\r\n', "csv_repeated_header"),
        ("# From the desk\n# In May\ntext\na\nb\n", "csv_title"),
        ("c\na\nb\n", "csv_header"),
    ],
    ids=["joined", "joined with BOMs", "comments above one column", "one column without a header"],
)
def test_a_line_that_is_not_read_as_a_row_is_warned_of(text_space, content, topic):
    text_space.source("s", content, "s.csv")
    assert text_space.build().ids() == [[10, 2], [11, 2]]
    assert [warning[0] for warning in text_space.warnings] == [topic]


def test_naming_the_only_column_settles_that_it_is_a_header(text_space):
    text_space.source("s", "Verse\na\n", "s.csv", column="verse")
    assert (text_space.build().ids(), text_space.warnings) == ([[10, 2]], [])


def test_commas_in_the_only_column_do_not_move_its_header(text_space):
    text_space.source("s", "text\nb, c\nc, d\na\n", "s.csv")
    text_space.allow_rejects()
    assert text_space.build().ids() == [[10, 2]]
    assert text_space.rejected == [(1, "bad_columns"), (2, "bad_columns")]


REFUSED = {
    "joined.csv": ("prompt,completion\na,b\ncompletion,prompt\nb,a\n", "in another order: completion, prompt"),
    "pointer.parquet": (LFS_POINTER, "git lfs pull"),
    "pointer.arrow": (LFS_POINTER, "git lfs pull"),
    "page.csv": (WEB_PAGE, "is a web page"),
    "page.parquet": (WEB_PAGE, "is a web page"),
    "rows.tar.gz": (tar_of(b'{"text": "a"}\n'), "is a tar archive"),
    "twice.jsonl.gz": (gzip.compress(gzip.compress(b'{"text": "a"}\n')), "is compressed twice"),
    "rows.parquet.gz": (gzip.compress(parquet([{"text": "a"}])), "is Parquet inside a compressed file"),
    "book.xls": (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(100), "is an Excel workbook"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_that_is_something_else_is_refused_as_what_it_is(text_space, name):
    content, message = REFUSED[name]
    text_space.source("s", content, name)
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        text_space.build()


def test_a_web_page_may_be_text(text_space):
    text_space.source("s", WEB_PAGE, "page.html", format="text")
    assert text_space.build().rows() == [("s", 1)]
