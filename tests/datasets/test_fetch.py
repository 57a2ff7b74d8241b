"""The fetchers, against a server on the loopback interface."""

import gzip
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from poiest.datasets._fetch import fetch_brightkite, fetch_foursquare, fetch_gowalla

ROW = b"1\t2010-05-04T03:02:01Z\t1.5\t-2.5\t007\n"
SNAP = gzip.compress(ROW * 3)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.n_requests += 1
        status, body, length = self.server.reply
        self.send_response(status)
        if length is not None:
            self.send_header("Content-Length", str(length))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("POIEST_DATA", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/file"
        server.n_requests, server.reply = 0, (200, SNAP, len(SNAP))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("fetch", [fetch_gowalla, fetch_brightkite])
def test_downloads_once_with_progress(server, tmp_path, capsys, fetch):
    checkins = fetch(url=server.url, data_home=tmp_path / "new" / "folder")
    assert checkins["poi"].tolist() == ["007"] * 3
    assert "Leskovec" in checkins.attrs["citation"]
    assert "100%" in capsys.readouterr().err
    assert fetch(url=server.url, data_home=tmp_path / "new" / "folder").equals(checkins)
    assert server.n_requests == 1


def test_bad_rows_are_skipped_aloud(server):
    server.reply = 200, gzip.compress(ROW + b"2\t\t\t\t\n"), None
    with pytest.warns(UserWarning, match="Skipped 1 bad row"):
        assert len(fetch_brightkite(url=server.url, progress=False)) == 1


def test_a_bomb_is_not_kept(server, tmp_path):
    server.reply = 200, gzip.compress(b"\n" * 20_000_000), None
    with pytest.raises(ValueError, match="times its size"):
        fetch_gowalla(url=server.url, progress=False)
    assert list(tmp_path.iterdir()) == []


def test_foursquare_cities_share_a_download(server):
    row = "1\t{}\tc\tCafé\t1.5\t2.5\t540\tFri May 04 03:02:01 +0000 2012\r\n"
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for code in ("NYC", "TKY"):
            name = f"dataset_tsmc2014/dataset_TSMC2014_{code}.txt"
            archive.writestr(name, row.format(code).encode("latin-1"))
    server.reply = 200, buffer.getvalue(), None
    for city, code in [("nyc", "NYC"), ("tokyo", "TKY")]:
        checkins = fetch_foursquare(city, url=server.url, progress=False)
        assert checkins.loc[0, ["poi", "category"]].tolist() == [code, "Café"]
        assert "Yang" in checkins.attrs["citation"]
    with pytest.raises(ValueError, match="city='paris' is not allowed"):
        fetch_foursquare("paris", url=server.url)
    assert server.n_requests == 1


@pytest.mark.parametrize(
    "reply",
    [
        pytest.param((404, b"", 0), id="not-found"),
        pytest.param((200, SNAP[:-9], len(SNAP)), id="cut-short"),
        pytest.param((200, SNAP[:-9], None), id="cut-short-unannounced"),
        pytest.param((200, b"<html>Sign in</html>", None), id="web-page"),
        pytest.param((200, b"", 0), id="empty"),
    ],
)
@pytest.mark.parametrize("fetch", [fetch_gowalla, fetch_foursquare])
def test_failed_download_leaves_nothing(server, tmp_path, fetch, reply):
    server.reply = reply
    with pytest.raises(OSError, match=r"Could not download.*url="):
        fetch(url=server.url, progress=False)
    assert list(tmp_path.iterdir()) == []
