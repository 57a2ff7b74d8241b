"""``poiest serve`` as a real process, on loopback."""

import os
import re
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
import uvicorn

from poiest import make_baseline, save
from poiest.cli import main
from poiest.serving._schema import MAX_BODY_BYTES
from poiest.serving._server import MAX_HEADER_BYTES
from tests.cli.own_model import Faint
from tests.models import table

ROOT = Path(__file__).parents[2]
USER, TOKEN = "someone-secret", "a-token-of-enough-length"


def fitted(pois):
    return make_baseline("frequency").fit(table(pois, user=USER, lon=12.3456))


def wait_for(condition):
    for _ in range(2400):
        if result := condition():
            return result
        time.sleep(0.05)
    pytest.fail("It did not happen within two minutes.")


@contextmanager
def serving(folder, *options, **environment):
    model = fitted("aab")
    if "--trust" in options:
        model.set_params(model=Faint()).fit(table("aab", user=USER))
    save(model, folder / "model")
    command = [sys.executable, "-m", "poiest", "serve", folder / "model", "--port", "0"]
    inherited = {k: v for k, v in os.environ.items() if k != "POIEST_TOKEN"}
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            [*command, *options],
            stdout=log,
            stderr=log,
            env=inherited | environment,
            cwd=ROOT,
        )

    def address():
        text = (folder / "log").read_text()
        assert process.poll() is None, text
        return "startup complete" in text and re.search(r"http://127.0.0.1:\d+", text)

    try:
        url = wait_for(address)[0]
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
            yield client
    finally:
        process.terminate()
        process.wait(60)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("served")


@pytest.fixture(scope="module")
def client(folder):
    with serving(folder) as client:
        yield client


def best(client):
    response = client.post("/recommend", json={"user": USER, "k": 1})
    return response.raise_for_status().json()["results"][0]["poi"]


def test_reloading_fails_no_request_and_survives_a_damaged_file(client, folder):
    path, stop = folder / "model", threading.Event()

    def keep_asking():
        answers = set()
        while not stop.wait(0.005):
            answers.add(best(client))
        return answers

    assert (client.get("/health").status_code, best(client)) == (200, "a")
    with ThreadPoolExecutor(3) as pool:
        callers = [pool.submit(keep_asking) for _ in range(3)]
        try:
            save(fitted("abb"), path)
            wait_for(lambda: best(client) == "b")
            path.write_bytes(path.read_bytes()[:-9])
            wait_for(lambda: client.get("/health").json()["stale"])
            assert best(client) == "b"
            save(fitted("acc"), path)
            wait_for(lambda: best(client) == "c")
        finally:
            stop.set()
    assert {"a", "b"} <= set().union(*(c.result() for c in callers)) <= {*"abc"}
    assert not client.get("/health").json()["stale"]
    assert "Keeping the old model" in (folder / "log").read_text()


def test_warnings_do_not_cross_between_callers(client):
    def warnings_of(user):
        answer = client.post("/recommend", json={"user": user, "k": 1}).json()
        return " ".join(warning["message"] for warning in answer["warnings"])

    users = [USER if i % 2 else f"stranger-{i}" for i in range(40)]
    with ThreadPoolExecutor(8) as pool:
        for user, text in zip(users, pool.map(warnings_of, users), strict=True):
            assert re.findall(r"stranger-\d+", text) == [user] * (user != USER)


def test_other_sites_get_nothing(client):
    assert client.get("/health", headers={"host": "other.test"}).status_code == 400
    origin = {"origin": "https://other.test", "access-control-request-method": "POST"}
    for method in ("OPTIONS", "POST"):
        response = client.request(method, "/recommend", headers=origin, json={})
        assert not [name for name in response.headers if "access-control" in name]


def test_a_probe_may_call_the_server_by_a_pods_address(client):
    for host in ("192.0.2.7:8000", "[2001:db8::7]:8000"):  # only the header says so
        paths = ("/health", "/metrics", "/map")
        statuses = [client.get(p, headers={"host": host}).status_code for p in paths]
        assert statuses == [200, 200, 400]


def test_a_long_body_is_refused_even_in_chunks(client):
    padded = b'{"k": 1}' + b" " * MAX_BODY_BYTES
    headers = {"content-type": "application/json"}
    for content in (padded, iter([padded[:9], padded[9:]])):
        response = client.post("/recommend", content=content, headers=headers)
        assert response.status_code == 413


def test_headers_that_do_not_end_are_cut_off(client):
    with socket.create_connection(("127.0.0.1", client.base_url.port), 60) as caller:
        caller.sendall(b"GET /health HTTP/1.1\r\nCookie: " + b"x" * MAX_HEADER_BYTES)
        assert caller.recv(1) == b""
    padded = b'{"k": 1}' + b" " * 9 * MAX_HEADER_BYTES  # a body is no header
    headers = {"content-type": "application/json"}
    assert client.post("/recommend", content=padded, headers=headers).is_success


def test_neither_the_log_nor_the_referer_names_anyone(client, folder):
    page = client.get("/map", params={"user": USER})
    assert "12.3456" in page.text
    assert page.headers["referrer-policy"] == "strict-origin"
    assert page.headers["cache-control"] == "no-store"
    client.get(f"/{USER}")
    for body in [{"user": USER + "2"}, {"at": USER}, {"lat": 12.3456}]:
        client.post("/recommend", json=body)
    assert not re.search(f"{USER}|12.3456", (folder / "log").read_text())
    assert USER not in client.get("/metrics").text


def test_workers_ask_for_the_token_and_count_together(tmp_path):
    options = ["--workers", "2", "--allow-host", "api.test"]
    options += ["--trust", "tests.cli.own_model:Faint"]
    with serving(tmp_path, *options, POIEST_TOKEN=TOKEN) as client:
        assert client.get("/health").status_code == 200
        for wrong in [
            "Bearer",
            TOKEN,
            f"Basic {TOKEN}",
            f"Bearer {TOKEN}x",
            b"Bearer \xe9",
        ]:
            response = client.post(
                "/recommend", json={}, headers={"authorization": wrong}
            )
            assert response.status_code == 401
        assert client.get("/map").status_code == 401
        client.headers.update({"authorization": f"Bearer {TOKEN}", "host": "api.test"})
        wait_for(lambda: (tmp_path / "log").read_text().count("startup complete") == 2)
        client.headers["connection"] = "close"  # so that either worker may be next
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(best, [client] * 40)) == {"a"}
        counted = 'poiest_requests_total{route="/recommend",status="200"} 40.0'
        wait_for(lambda: counted in client.get("/metrics").text)
        assert client.get("/health", headers={"host": "other.test"}).status_code == 400
    assert TOKEN not in (tmp_path / "log").read_text()


@pytest.mark.parametrize(
    ("options", "token"),
    [
        ("--host 0.0.0.0", None),
        ("--host ::", None),
        ("--host=", None),
        ("--host 0.0.0.0", ""),
        ("--host 0.0.0.0", "short"),
        ("--allow-host api.test", None),
    ],
)
def test_other_addresses_need_a_token(options, token, monkeypatch, capsys):
    monkeypatch.setattr(socket, "create_server", pytest.fail)  # so nothing is bound
    monkeypatch.setattr(uvicorn, "run", pytest.fail)
    monkeypatch.delenv("POIEST_TOKEN", raising=False)
    if token is not None:
        monkeypatch.setenv("POIEST_TOKEN", token)
    assert main(["serve", "model", *options.split()]) == 1
    assert "POIEST_TOKEN" in capsys.readouterr().err


def test_a_failure_to_start_is_one_line(client, folder, capsys, monkeypatch):
    monkeypatch.setattr("gc.freeze", lambda: None)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    busy = ["serve", str(folder / "model"), "--port", str(client.base_url.port)]
    assert (main(busy), main(["serve", __file__, "--port", "0"])) == (1, 1)
    port, file = capsys.readouterr().err.splitlines()
    assert "Cannot listen" in port
    assert "not a poiest model" in file
