"""Replacing a model file: who may read it, and what is left beside it."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from poiest import InputWarning, load, make_baseline, save
from poiest._primitives.files import write_atomically
from tests.models import table

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX accounts")
as_root = pytest.mark.skipif(
    os.name != "posix" or os.geteuid() != 0, reason="only root can give a file away"
)


@pytest.fixture
def model():
    return make_baseline("frequency").fit(table("aab", user=["ann", "ann", "secret"]))


@pytest.fixture
def path(model, tmp_path):
    save(model, tmp_path / "city[1].poiest")
    return tmp_path / "city[1].poiest"


def access(path):
    return path.stat().st_uid, path.stat().st_gid, stat.S_IMODE(path.stat().st_mode)


def test_a_new_model_is_private_and_a_rewritten_one_keeps_its_mode(model, path):
    assert access(path)[2] == 0o600
    path.chmod(0o640)
    os.utime(path, (0, 0))
    save(model, path)
    assert access(path)[2] == 0o640
    assert path.stat().st_mtime > 0
    path.write_text("some other file")
    save(model, path)
    assert access(path)[2] == 0o600


@as_root
def test_a_rewritten_model_keeps_its_owner(model, path):
    os.chown(path, 1234, 5678)
    path.chmod(0o440)
    save(model, path)
    assert access(path) == (1234, 5678, 0o440)


@as_root
def test_a_groups_rights_never_pass_to_another(model, path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    os.chown(path, 1234, 5678)
    path.chmod(0o660)
    monkeypatch.setattr(os, "chown", refuse)
    with pytest.warns(InputWarning, match="cannot keep its owner"):
        save(model, path)
    assert access(path)[2] == 0o600


def test_a_killed_saves_copy_does_not_outlive_forget(model, path, monkeypatch):
    with monkeypatch.context() as killed:  # neither the rename nor the cleanup happens
        killed.setattr(os, "replace", lambda *_: None)
        killed.setattr("pathlib.Path.unlink", lambda *_, **__: None)
        save(model, path)
        save(model, path.with_suffix(".poiest.old"))
    assert sum(b"secret" in file.read_bytes() for file in path.parent.iterdir()) == 3
    save(load(path).forget(["secret"]), path)
    (left,) = (file for file in path.parent.iterdir() if b"secret" in file.read_bytes())
    assert ".old." in left.name  # which is another model's


def test_writers_that_overlap_all_succeed(tmp_path):
    contents = [bytes([n]) * 1000 for n in range(40)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_atomically, [tmp_path / "file"] * 40, contents))
    assert [file.read_bytes() in contents for file in tmp_path.iterdir()] == [True]
