"""A stand-in for the Hugging Face Hub on loopback, as much of it as the real clients use for datasets."""

import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

TOKEN = "hf_standinsecret"


@dataclass
class Repo:
    commits: dict = field(default_factory=dict)  # sha: {name: bytes}
    main: str = ""
    gated: bool = False
    branches: dict = field(default_factory=dict)  # name: sha


class StandInHub(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.requests, self.bytes_sent = {}, [], {}
        self.failures = []  # (part of a path, status): each is answered once
        self.honours_ranges = True
        self.page = 3  # entries of a listing; the real Hub gives 1,000
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()

    def push(self, name, files, gated=False, branch=None):
        files = {path: data.encode() if isinstance(data, str) else data for path, data in files.items()}
        repo = self.repos.setdefault(name, Repo(gated=gated))
        commit = hashlib.sha1(repr((name, files)).encode()).hexdigest()
        repo.commits[commit] = files
        if branch:
            repo.branches[branch] = commit
        else:
            repo.main = commit
        return commit


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def answer(self, status, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        path, query = unquote(url.path), parse_qs(url.query)
        hub.requests.append(path)
        if failure := next((failure for failure in hub.failures if failure[0] in path), None):
            hub.failures.remove(failure)
            return self.answer(failure[1], Retry_After=0)
        match = re.fullmatch(r"(?:/api)?/datasets/([^/]+/[^/]+)(?:/(\w+)/([^/]+)/?(.*))?", url.path)
        if not match or match[1] not in hub.repos:
            return self.answer(404, X_Error_Code="RepoNotFound")
        repo, action, name = hub.repos[match[1]], match[2], unquote(match[4] or "")
        commit = repo.main if match[3] in (None, "main") else repo.branches.get(unquote(match[3]), match[3])
        if commit not in repo.commits:
            return self.answer(404, X_Error_Code="RevisionNotFound")
        files = repo.commits[commit]
        if action in (None, "revision"):
            return self.answer(200, {"id": match[1], "sha": commit})
        if action == "tree":
            return self.tree(files, url.path, int(query.get("cursor", [0])[0]))
        if repo.gated and self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self.answer(403, X_Error_Code="GatedRepo")
        if name not in files:
            return self.answer(404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        return self.file(name, files[name], commit)

    do_HEAD = do_GET

    def tree(self, files, path, cursor):
        stop = cursor + self.server.page
        page = sorted(files)[cursor:stop]
        entries = [
            {"type": "file", "path": name, "size": len(files[name]), "oid": hashlib.sha1(files[name]).hexdigest()}
            for name in page
        ]
        more = {"Link": f'<{self.server.url}{path}?cursor={stop}>; rel="next"'} if stop < len(files) else {}
        self.answer(200, entries, **more)

    def file(self, name, data, commit):
        headers = {"ETag": f'"{hashlib.sha1(data).hexdigest()}"', "X_Repo_Commit": commit}
        span = self.server.honours_ranges and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if span:
            data = data[int(span[1]) : int(span[2]) + 1]
        if self.command == "GET":
            self.server.bytes_sent[name] = self.server.bytes_sent.get(name, 0) + len(data)
        self.answer(206 if span else 200, data, **headers)
