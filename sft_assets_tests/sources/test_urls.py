"""Files on a loopback web server, and the secrets in URLs."""

import base64
import gzip
import hashlib
import logging
import random
import re
import sys
import threading
import traceback
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import dagster as dg
import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from sft_assets import build_definitions
from sft_assets.cli.preview import show_preview
from sft_assets.core.errors import UserError
from sft_assets.core.url_secrets import public_url
from sft_assets.defs.names import Names
from sft_assets.defs.resources import resources_for
from sft_assets.defs.runs import JOB
from sft_assets.recipe.load import load_recipe
from sft_assets.sources.web import open_web_file
from sft_assets_tests.support.workspace import build_command, contents, lines, parquet

ROWS = [{"text": "a b"}, {"text": "c"}]
IDS = [[10, 11, 2], [12, 2]]
JSONL = lines(ROWS).encode()


class _Handler(BaseHTTPRequestHandler):
    """Answers only GET, as a signed URL does."""

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        server = self.server
        path, _, query = self.path.partition("?")
        login = "Basic " + base64.b64encode(b"me:HUSHword").decode()
        if path.startswith("/private") and not (self.headers["Authorization"] == login and "sig=HUSH" in query):
            return self.send_error(403)
        data = server.files.get(self.path, server.files.get(path))
        if data is None or server.failures:
            return self.send_error(server.failures.pop() if server.failures else 404)
        start = int(re.sub(r"\D", "", self.headers["Range"] or "0")) if "ranges" in server.offers else 0
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(data) - 1}/{len(data)}")
        if "length" in server.offers:
            self.send_header("Content-Length", str(len(data) - start))
        if "tag" in server.offers:
            self.send_header("ETag", hashlib.md5(data).hexdigest())
        self.send_header("Last-Modified", "Thu, 01 Jan 2026 00:00:00 GMT")
        self.end_headers()
        return self.wfile.write(data[start : server.cuts.pop() if server.cuts else None])


@pytest.fixture
def web(monkeypatch):
    monkeypatch.setattr("sft_assets.sources.web._WAITS", (0, 0))
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.files, server.failures, server.cuts, server.offers = {}, [], [], {"ranges", "length", "tag"}
    server.host = f"127.0.0.1:{server.server_port}"
    server.handle_error = lambda *request: None  # a reader hangs up when it seeks
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def ids_at(space, url):
    space.recipe["sources"] = {"s": {"path": url}}
    return space.build().ids()


def files_with_secret(folder):
    return [name for name, data in contents(folder).items() if b"HUSH" in data and name != "recipe.yaml"]


@pytest.mark.parametrize("offers", [{"ranges", "length", "tag"}, {"length"}, set()], ids=len)
def test_any_server_will_do_and_aiohttp_is_not_needed(web, text_space, monkeypatch, offers):
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    web.files, web.offers = {"/x.jsonl.gz": gzip.compress(JSONL), "/x.parquet": parquet(ROWS)}, offers
    text_space.recipe["sources"] = {name[3:6]: {"path": f"http://{web.host}{name}"} for name in web.files}
    assert text_space.build().ids() == IDS * 2


@pytest.mark.parametrize("offers", [{"ranges", "length"}, {"length"}, set()], ids=len)
def test_a_read_survives_seeks_server_errors_and_a_broken_connection(web, offers):
    data = random.Random(0).randbytes(3_000_000)
    web.files, web.offers, web.failures, web.cuts = {"/x": data}, offers, [503], [100_000]
    with open_web_file(f"http://{web.host}/x", len(data)) as file:
        assert file.read(200_000) == data[:200_000]
        file.seek(-5, 2)
        assert file.read() == data[-5:]
        file.seek(7)
        assert file.read(3) == data[7:10]


def test_a_query_that_chooses_another_file_is_noticed(web, text_space):
    web.offers = {"length"}
    web.files = {"/x.jsonl?id=1": b'{"text": "a"}', "/x.jsonl?id=2": b'{"text": "b"}'}
    assert [ids_at(text_space, f"http://{web.host}{name}") for name in web.files] == [[[10, 2]], [[11, 2]]]


def test_a_secret_reaches_the_workers_and_is_neither_shown_nor_stored(web, text_space, small_units, capfd, caplog):
    caplog.set_level(logging.DEBUG)
    web.files = {"/private/x.parquet": parquet(ROWS, row_group_size=1)}
    url = f"http://me:HUSHword@{web.host}/private/x.parquet?sig=HUSH"
    text_space.entry_point, text_space.recipe["workers"] = build_command, 2
    assert ids_at(text_space, f"{url}1") == IDS
    store = contents(text_space.root / "store")
    assert ids_at(text_space, f"{url}2") == IDS
    assert contents(text_space.root / "store") == store
    show_preview(text_space.save(), [], 1)
    with pytest.raises(UserError, match=f"http://{web.host}/private/x.parquet: .*HTTP 403") as error:
        ids_at(text_space, url.replace("word", "wrong"))
    shown = [*capfd.readouterr(), caplog.text, str(error.value), repr(load_recipe(text_space.save()))]
    assert "HUSH" not in "".join(shown)
    assert files_with_secret(text_space.folder) == []


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ({"path": "http://me:HUSHword@HOST/private/bad.jsonl.gz?sig=HUSH"}, "damaged or cut short"),
        ({"path": "http://me:HUSHword@HOST/private/none.jsonl?sig=HUSH"}, "HTTP 404"),
        ({"path": "http://me:HUSH/word@HOST/x.jsonl"}, "%2F"),
        ({"path": "http://me:HUSHword@HOST/x.jsonl?sig=HUSH", "split": "train"}, "is not one"),
        ({"path": "me:HUSHword@HOST/x.jsonl?sig=HUSH"}, "matches no file"),
        ({"path": "nosuch://me:HUSHword@HOST/x.jsonl?sig=HUSH"}, "not a URL that fsspec knows"),
        ({"path": ["http://me:HUSHword@HOST/x.jsonl?sig=HUSH"]}, "valid string"),
        ({"hub": "http://me:HUSHword@HOST/x?HUSH"}, "not a Hub name"),
        ("http://me:HUSHword@HOST/x.jsonl?sig=HUSH", "`key: value` pairs"),
    ],
)
def test_an_error_names_its_cause_and_no_secret(web, text_space, source, cause):
    web.files = {"/private/bad.jsonl.gz": gzip.compress(JSONL)[:-9]}
    text_space.recipe["sources"] = {"s": source}
    recipe = text_space.save()
    recipe.write_text(recipe.read_text().replace("HOST", web.host))
    with pytest.raises(UserError, match=cause) as error:
        text_space.entry_point(recipe)
    assert "HUSH" not in "".join(traceback.format_exception(error.value))


def test_a_roots_secret_opens_the_store_and_stays_out_of_dagster(text_space, monkeypatch, capfd):
    bucket = uuid.uuid4().hex
    monkeypatch.setenv("SFT_ASSETS_WORK_DIR", str(text_space.folder / "work"))
    text_space.source("s", ROWS)
    text_space.recipe["root"] = root = f"memory://me:HUSHword@{bucket}/run"
    snapshot = build_definitions(text_space.save()).resolve_job_def(JOB).get_job_snapshot()
    assert f"memory://{bucket}/run" in dg.serialize_value(snapshot)
    assert "HUSH" not in dg.serialize_value(snapshot)
    with dg.build_resources(
        {"store": resources_for(load_recipe(text_space.save()), Names())["sft_store"]}
    ) as resources:
        store = resources.store

    def refuse(self, local, remote, **options):
        raise PermissionError(f"{remote} refused the password HUSHword")

    with monkeypatch.context() as broken:
        broken.setattr(MemoryFileSystem, "put_file", refuse)
        with pytest.raises(UserError, match="refused the password") as error:
            build_command(text_space.save())
    build_command(text_space.save())
    assert fsspec.filesystem("memory").exists(f"{root}/datasets/d/manifest.json")
    assert store.mirror.holds("d")
    assert "HUSH" not in "".join([*capfd.readouterr(), str(error.value)])
    assert files_with_secret(text_space.folder) == []


def test_a_folder_in_a_store_has_splits_too(text_space):
    folder = f"memory://me:HUSH*word@{uuid.uuid4().hex}"
    fsspec.filesystem("memory").pipe({f"{folder}/train.jsonl": JSONL, f"{folder}/test.jsonl": b'{"text": "e"}'})
    assert ids_at(text_space, folder) == IDS
    text_space.recipe["sources"]["s"]["split"] = "test"
    assert text_space.build().ids() == [[14, 2]]
    assert files_with_secret(text_space.folder) == []


@pytest.mark.parametrize(
    ("url", "public"),
    [
        ("https://token@host:8080/a@b.jsonl?sig=1#x", "https://host:8080/a@b.jsonl"),
        ("https://me:p@ss@[::1]:80/a", "https://[::1]:80/a"),
        ("s3://KEY:SEC/RET@bucket/a", "s3://bucket/a"),
        ("zip://a.jsonl::https://me:pass@host/a.zip?sig=1", "zip://a.jsonl::https://host/a.zip"),
        ("hf://datasets/org/data@v1/a.jsonl", "hf://datasets/org/data@v1/a.jsonl"),
        ("abfs://container@account/a", "abfs://container@account/a"),
        ("/data/part-?.jsonl", "/data/part-?.jsonl"),
    ],
)
def test_only_the_secrets_are_taken_out_of_a_url(url, public):
    assert public_url(url) == public
