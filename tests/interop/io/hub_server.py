"""As much of the Hugging Face Hub as downloads need, on the loopback interface."""

import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

ROUTES = {
    "tree": r"/api/(?P<repository>\w+/[^/]+/[^/]+)/tree/(?P<revision>[^/]+)/?",
    "info": r"/api/(?P<repository>\w+/[^/]+/[^/]+)/revision/(?P<revision>[^/]+)",
    "file": r"/(?P<repository>(\w+/)?[^/]+/[^/]+)/resolve/(?P<revision>[^/]+)/(?P<name>.+)",
}


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits = {}  # (repository, revision) -> (commit, files)
        self.requests = []  # (method, route, file name)
        self.after = lambda request: None  # runs once the answer to a request is settled
        self.forbidden = set()  # names of files

    def push(self, files, revision="main", repository="models/owner/repo"):
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[repository, revision] = self.commits[repository, commit] = commit, files
        return commit

    def answer(self, route, repository, revision, name=None):
        """The status, the headers and the body."""
        repository = repository if repository.count("/") == 2 else f"models/{repository}"
        if (repository, revision) not in self.commits:
            exists = any(repository == known for known, _ in self.commits)
            return 404, {"X-Error-Code": "RevisionNotFound" if exists else "RepoNotFound"}, b""
        commit, files = self.commits[repository, revision]
        if route == "info":
            return 200, {}, json.dumps({"id": repository, "sha": commit}).encode()
        if route == "tree":
            entries = [{"type": "file", "path": path, "size": len(files[path]), "oid": commit} for path in files]
            return 200, {}, json.dumps(entries).encode()
        if name in self.forbidden:
            return 403, {}, b""
        if name not in files:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}, b""
        return 200, {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha256(files[name]).hexdigest()}"'}, files[name]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers, body = 404, {}, b""
        for route, pattern in ROUTES.items():
            if match := re.fullmatch(pattern, urlsplit(self.path).path):
                parts = {key: unquote(part) for key, part in match.groupdict().items()}
                status, headers, body = self.server.answer(route, **parts)
                self.server.requests.append(request := (self.command, route, parts.get("name")))
                self.server.after(request)
                break
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass
