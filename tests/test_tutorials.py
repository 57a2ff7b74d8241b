"""The pages that show a terminal work as they are written."""

import json
import re
import shlex
import shutil
import subprocess
from doctest import ELLIPSIS, NORMALIZE_WHITESPACE, OutputChecker
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from poiest import load
from poiest.cli import main
from poiest.serving._access import Access
from poiest.serving._app import create_app
from poiest.serving._model import ModelFile

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
STEP = re.compile(r"^\$ (.*)\n((?:[^$].*\n)*)", re.MULTILINE)


@pytest.fixture
def follow(capsys, tmp_path, monkeypatch):
    """Run a page's scripts and commands, and return what each printed and should print."""
    monkeypatch.chdir(tmp_path)

    def printed_by(line):
        program, *words = shlex.split(line)
        if program == "poiest":
            assert main(words) == 0
            out, err = capsys.readouterr()
            return err + out
        if program == "curl":
            app = create_app(
                ModelFile(Path("city.poiest"), []), Access(None, frozenset())
            )
            route = words[1].removeprefix("localhost:8000")
            client = TestClient(app, "http://localhost")
            return client.post(route, json=json.loads(words[-1])).text + "\n"
        return subprocess.check_output(line, shell=True, text=True)

    def follow(name):
        page = (ROOT / "docs" / name).read_text(encoding="utf-8")
        steps = []
        for language, block in BLOCK.findall(page):
            if language == "console":
                steps += [(printed_by(line), out) for line, out in STEP.findall(block)]
            elif not block.startswith(">>>"):
                exec(block, {})
        assert len(steps) == page.count("\n$ ")
        return steps

    return follow


@pytest.mark.parametrize("name", ["tutorial_timeline.md", "stays.md"])
def test_a_page_about_a_phone(follow, name):
    cases = ROOT / "tests" / "cases"
    shutil.copy(cases / "google_android_Timeline.json", "Timeline.json")
    shutil.copy(cases / "google_Records.json", "Records.json")
    shutil.copy(cases / "track.gpx", ".")
    for printed, shown in follow(name):
        assert printed == shown
    if name == "tutorial_timeline.md":
        assert "L.marker(" in Path("next.html").read_text(encoding="utf-8")


def test_the_city_guide(follow):
    for printed, shown in follow("tutorial_city_guide.md"):
        # What a network says differs a little from one CPU to another.
        pattern = re.sub(r"\w*\d[\w.]*", "...", shown.partition("\n")[0]) + "..."
        assert bool(printed) == bool(shown)
        flags = ELLIPSIS | NORMALIZE_WHITESPACE
        assert OutputChecker().check_output(pattern, printed, flags), printed
    everyone = load("city.poiest").predict_topk(k=50)
    assert set(everyone["user"]) == {str(user) for user in range(100)} - {"7"}
    assert "11" not in set(everyone["poi"])
