"""A stand-in for the Hub's dataset repositories, on loopback, written from what `huggingface_hub` sends and reads.

Large files travel by Git LFS's basic transfer. Xet, multipart uploads, gating and the viewer are not here.
"""

import base64
import hashlib
import json
import re
import socket
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, unquote, urlsplit

import datasets
import huggingface_hub
import pytest
import yaml
from huggingface_hub import constants

from polycorpus import retry

TOKEN, READ_TOKEN, USER = "hf_stand_in_write", "hf_stand_in_read", "me"
_PAGE = 20  # entries in a listing: few, so that clients have to follow the links
_REPO = r"(?P<name>[^/]+/[^/]+)"
_ROUTES = [
    ("POST", "/api/repos/create", "create"),
    ("POST", "/api/validate-yaml", "validate"),
    ("GET", rf"/api/datasets/{_REPO}(/revision/(?P<revision>[^/]+))?", "info"),
    ("GET", rf"/api/datasets/{_REPO}/tree/(?P<revision>[^/]+)(/(?P<path>.*))?", "tree"),
    ("POST", rf"/api/datasets/{_REPO}/paths-info/(?P<revision>[^/]+)", "paths"),
    ("POST", rf"/api/datasets/{_REPO}/branch/(?P<branch>[^/]+)", "branch"),
    ("POST", rf"/api/datasets/{_REPO}/preupload/(?P<revision>[^/]+)", "preupload"),
    ("POST", rf"/datasets/{_REPO}\.git/info/lfs/objects/batch", "batch"),
    ("PUT", r"/lfs/(?P<oid>\w+)", "upload"),
    ("POST", rf"/api/datasets/{_REPO}/commit/(?P<revision>[^/]+)", "commit"),
    ("GET", rf"/datasets/{_REPO}/resolve/(?P<revision>[^/]+)/(?P<path>.+)", "download"),
]


class Refusal(Exception):
    def __init__(self, status, message, code=None):
        headers = {"X-Error-Message": message, **({"X-Error-Code": code} if code else {})}
        self.answer = (status, {"error": message}, headers)


@dataclass
class Repo:
    private: bool
    commits: dict = field(default_factory=dict)  # hash -> {path: bytes}
    branches: dict = field(default_factory=dict)

    def commit(self, files, branch="main"):
        sha = hashlib.sha1(f"{id(self)} {len(self.commits)} {time.time_ns()}".encode()).hexdigest()
        self.commits[sha], self.branches[branch] = files, sha
        return sha

    def at(self, revision):
        sha = self.branches.get(revision or "main", revision)
        if sha not in self.commits:
            raise Refusal(404, "Invalid rev id", "RevisionNotFound")
        return sha, self.commits[sha]


def _is_large(path):
    return path.endswith((".parquet", ".safetensors", ".wav", ".png", ".zip"))


def _oid(path, content):
    return (
        hashlib.sha256(content) if _is_large(path) else hashlib.sha1(b"blob %d\0" % len(content) + content)
    ).hexdigest()


def _entries(files):
    """Every file and folder, as listings give them."""
    entries = {}
    for path, content in sorted(files.items()):
        for slash in re.finditer("/", path):
            entries[path[: slash.start()]] = {"type": "directory", "path": path[: slash.start()], "oid": "0" * 40}
        entries[path] = {"type": "file", "path": path, "size": len(content), "oid": _oid(path, content)[:40]}
        if _is_large(path):
            entries[path]["lfs"] = {"oid": _oid(path, content), "size": len(content), "pointerSize": 130}
    return entries


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.blobs = {}, {}
        self.requests = []  # the name of each one's route
        self.commit_sizes = []  # how many files each commit adds or deletes
        self.waits = []  # the seconds that a client would have slept
        self._faults, self._lock = {}, threading.Lock()

    def add(self, name, files, *, private=False, branch="main"):
        """Commit these files, or a folder's, as all that the repository holds. Returns the commit's hash."""
        if not isinstance(files, dict):
            files = {
                path.relative_to(files).as_posix(): path.read_bytes() for path in files.rglob("*") if path.is_file()
            }
        return self.repos.setdefault(name, Repo(private)).commit(files, branch)

    def files(self, name, revision=None):
        return self.repos[name].at(revision)[1]

    def fail(self, route, status, *, times=1, after=0, served=False, headers=None):
        """Let `after` requests of a route through, then fail `times`. If `served`, the request takes effect first."""
        self._faults[route] = [None] * after + [(status, served, headers or {"Retry-After": "0"})] * times

    def answer(self, request):
        with self._lock:
            for method, pattern, route in _ROUTES:
                if method == request.method and (found := re.fullmatch(pattern, request.path)):
                    self.requests.append(route)
                    names = {key: value and unquote(value) for key, value in found.groupdict().items()}
                    status, served, headers = (self._faults.get(route) or [None]).pop(0) or (None, True, None)
                    if request.token not in (None, TOKEN, READ_TOKEN):
                        raise Refusal(401, "Invalid credentials in Authorization header")
                    answer = getattr(self, f"_{route}")(request, **names) if served else None
                    return (status, b"<html>Failed</html>", headers) if status else answer
        raise Refusal(404, "Repository not found", "RepoNotFound")

    def _repo(self, request, name, *, write=False):
        if name not in self.repos or (self.repos[name].private and not request.token):
            raise Refusal(404 if request.token else 401, "Repository not found", "RepoNotFound")
        if write:
            self._check_writer(request, name)
        return self.repos[name]

    def _check_writer(self, request, name):
        if not request.token:
            raise Refusal(401, "Invalid username or password.")
        if request.token != TOKEN or not name.startswith(f"{USER}/"):
            raise Refusal(403, "You don't have the rights to write here")

    def _create(self, request):
        asked = json.loads(request.body)
        name = f"{asked['organization'] or USER}/{asked['name']}"
        self._check_writer(request, name)
        assert asked["type"] == "dataset"
        existed = name in self.repos
        if not existed:
            self.add(name, {".gitattributes": b"*.parquet filter=lfs\n"}, private=asked.get("visibility") == "private")
        return 409 if existed else 200, {"url": f"{self.url}/datasets/{name}"}, {}

    def _validate(self, request):
        yaml.safe_load(json.loads(request.body)["content"].split("\n---\n")[0])
        return 200, {"errors": [], "warnings": []}, {}

    def _info(self, request, name, revision):
        repo = self._repo(request, name)
        sha, files = repo.at(revision)
        details = {"id": name, "sha": sha, "private": repo.private, "siblings": [{"rfilename": each} for each in files]}
        if (card := files.get("README.md", b"")).startswith(b"---"):
            details["cardData"] = yaml.safe_load(card.split(b"\n---\n")[0])
        return 200, details, {}

    def _tree(self, request, name, revision, path):
        entries = _entries(self._repo(request, name).at(revision)[1])
        if path and entries.get(path, {}).get("type") != "directory":
            raise Refusal(404, f"{path} does not exist", "EntryNotFound")
        prefix, recursive = f"{path}/" if path else "", request.query.get("recursive", [""])[0].lower() == "true"
        found = [each for key, each in entries.items() if key.startswith(prefix)]
        found = [each for each in found if recursive or "/" not in each["path"][len(prefix) :]]
        end = int(request.query.get("cursor", [0])[0]) + _PAGE
        more = f'<{self.url}{request.path}?recursive={recursive}&cursor={end}>; rel="next"'
        return 200, found[end - _PAGE : end], {"Link": more} if end < len(found) else {}

    def _paths(self, request, name, revision):
        entries = _entries(self._repo(request, name).at(revision)[1])
        return 200, [entries[path] for path in parse_qs(request.body.decode())["paths"] if path in entries], {}

    def _branch(self, request, name, branch):
        repo = self._repo(request, name, write=True)
        if branch in repo.branches:
            raise Refusal(409, "Reference already exists")
        repo.branches[branch] = repo.branches["main"]
        return 200, {}, {}

    def _preupload(self, request, name, revision):
        _, files = self._repo(request, name, write=True).at(revision)
        modes = [
            {"path": path, "uploadMode": "lfs" if _is_large(path) else "regular", "shouldIgnore": False}
            | ({"oid": _oid(path, files[path])} if path in files else {})
            for path in (each["path"] for each in json.loads(request.body)["files"])
        ]
        return 200, {"files": modes}, {}

    def _batch(self, request, name):
        self._repo(request, name, write=True)
        objects = [
            each
            | ({} if each["oid"] in self.blobs else {"actions": {"upload": {"href": f"{self.url}/lfs/{each['oid']}"}}})
            for each in json.loads(request.body)["objects"]
        ]
        return 200, {"transfer": "basic", "objects": objects}, {}

    def _upload(self, request, oid):
        if hashlib.sha256(request.body).hexdigest() != oid:
            raise Refusal(400, "The content does not match its hash")
        self.blobs[oid] = request.body
        return 200, b"", {}

    def _commit(self, request, name, revision):
        repo = self._repo(request, name, write=True)
        head, files = repo.at(revision)
        files = dict(files)
        for key, value in ((line["key"], line["value"]) for line in map(json.loads, request.body.splitlines())):
            if key == "header" and value.get("parentCommit", head) != head:
                raise Refusal(412, "A commit has happened since")
            if key in ("file", "lfsFile"):
                files[value["path"]] = base64.b64decode(value["content"]) if key == "file" else self.blobs[value["oid"]]
            if key == "deletedFile" and files.pop(value["path"], None) is None:
                raise Refusal(404, "A file with this name doesn't exist", "EntryNotFound")
        self.commit_sizes.append(len(request.body.splitlines()) - 1)
        sha = repo.commit(files, "refs/pr/1" if "create_pr" in request.query else revision)
        page = f"{self.url}/datasets/{name}"
        return (
            200,
            {"commitOid": sha, "commitUrl": f"{page}/commit/{sha}", "pullRequestUrl": f"{page}/discussions/1"},
            {},
        )

    def _download(self, request, name, revision, path):
        sha, files = self._repo(request, name).at(revision)
        if path not in files:
            raise Refusal(404, "Entry not found", "EntryNotFound")
        content = files[path]
        headers = {"X-Repo-Commit": sha, "ETag": f'"{_oid(path, content)}"', "Accept-Ranges": "bytes"}
        if not (span := re.fullmatch(r"bytes=(\d+)-(\d*)", request.range)):
            return 200, content, headers
        part = content[int(span[1]) : int(span[2] or len(content)) + 1]
        return 206, part, headers | {"Content-Range": f"bytes {span[1]}-{int(span[1]) + len(part) - 1}/{len(content)}"}


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        address = urlsplit(self.path)
        request = SimpleNamespace(
            method="GET" if self.command == "HEAD" else self.command,
            path=address.path,
            query=parse_qs(address.query),
            body=self.rfile.read(int(self.headers.get("Content-Length", 0))),
            token=self.headers.get("Authorization", "").removeprefix("Bearer ") or None,
            range=self.headers.get("Range", ""),
        )
        try:
            status, body, headers = self.server.answer(request)
        except Refusal as refusal:
            status, body, headers = refusal.answer
        if not isinstance(body, bytes):
            body, headers = json.dumps(body).encode(), {**headers, "Content-Type": "application/json"}
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = _serve

    def log_message(self, *arguments):
        pass


# For a child process, which inherits the fixture's environment. No variable turns off this look-up of the viewer.
CHILD_PRELUDE = "import datasets; datasets.config.USE_PARQUET_EXPORT = False\n"


@pytest.fixture
def hub(monkeypatch, tmp_path_factory):
    """A fresh stand-in, at which both clients point, logged in, with caches of their own and no waits."""
    server, home = Hub(), tmp_path_factory.mktemp("hf-home")
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
    environment = {"HF_ENDPOINT": server.url, "HF_TOKEN": TOKEN, "HF_HOME": str(home), "HF_HUB_OFFLINE": "0"}
    environment |= {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    # Both clients read those variables when they are imported.
    settings = {
        constants: {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_TOKEN_PATH": str(home / "token"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        },
        huggingface_hub.hf_api.api: {"endpoint": server.url},
        datasets.config: {
            "HF_ENDPOINT": server.url,
            "HUB_DATASETS_URL": server.url + "/datasets/{repo_id}/resolve/{revision}/{path}",
            "HF_DATASETS_CACHE": home / "datasets",
            "DOWNLOADED_DATASETS_PATH": home / "datasets/downloads",
            "HF_HUB_OFFLINE": False,
            "HF_UPDATE_DOWNLOAD_COUNTS": False,
            "USE_PARQUET_EXPORT": False,
        },
    }
    for owner, values in settings.items():
        for name, value in values.items():
            monkeypatch.setattr(owner, name, value)
    for module in (retry, huggingface_hub.utils._http):
        monkeypatch.setattr(module, "time", SimpleNamespace(**{**vars(time), "sleep": server.waits.append}))

    def loopback_only(host, *arguments, look_up=socket.getaddrinfo, **keywords):
        if host != "127.0.0.1":
            pytest.fail(f"The test tried to reach {host}.")
        return look_up(host, *arguments, **keywords)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    yield server
    server.shutdown()
    server.server_close()
    huggingface_hub.HfFileSystem.clear_instance_cache()
