"""Imports point one way, and the reference lists the whole API."""

import ast
import importlib
import tomllib
from collections import Counter
from pathlib import Path

import poiest

ROOT = Path(__file__).parents[1]
# A module imports only from its own entry and earlier ones.
LAYERS = """
exceptions _primitives _questions nn _data _engine _training preprocessing io datasets features
_inner recommenders forecasting trips _bundle _dask _api pipeline _presets
metrics model_selection persistence plotting testing __init__ serving cli __main__
""".split()  # noqa: SIM905


def imports(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


# Every class and function that can be imported from ``poiest``.
PUBLIC = [
    name.rpartition(".")[2]
    for name in imports(ROOT / "poiest" / "__init__.pyi")
    if not name.startswith("None.")  # a subpackage
]


def test_imports_point_one_way():
    for file in (ROOT / "poiest").rglob("*.py"):
        layer = file.relative_to(ROOT / "poiest").parts[0].removesuffix(".py")
        for package, _, rest in (name.partition(".") for name in imports(file)):
            if package == "poiest":
                source = rest.partition(".")[0]
                source = source if source in LAYERS else "__init__"
                assert LAYERS.index(source) <= LAYERS.index(layer), (file, rest)
            assert layer != "nn" or package not in ("pandas", "sklearn", "skorch"), file


def test_no_package_imports_anothers_private_module():
    for file in (ROOT / "poiest").rglob("*.py"):
        own = file.relative_to(ROOT / "poiest").parts[0]
        for name in imports(file):
            package, *rest = name.split(".")
            if package == "poiest" and rest and rest[0] != own:
                assert not any(part.startswith("_") for part in rest[1:]), (file, name)


def test_the_engine_takes_no_pandas():
    for file in (ROOT / "poiest" / "_engine").glob("*.py"):
        assert "pandas" not in {name.partition(".")[0] for name in imports(file)}, file


def test_every_public_name_is_in_the_reference():
    lines = (ROOT / "docs" / "reference.rst").read_text(encoding="utf-8").splitlines()
    assert [name for name in PUBLIC if f"   {name}" not in lines] == []


def test_the_top_level_suggests_only_some_of_its_names():
    assert set(poiest.__all__) < set(PUBLIC)
    assert poiest.GeohashEncoder  # using another name does not add it
    assert dir(poiest) == sorted([*poiest.__all__, "__version__"])


def test_the_names_of_a_releases_docs_stay_importable():
    for name in (ROOT / "tests" / "released" / "names-0.3.0.txt").read_text().split():
        module, _, attribute = name.rpartition(".")
        assert hasattr(importlib.import_module(module), attribute), name


def test_a_class_name_has_one_meaning():
    names = Counter(
        node.name
        for file in (ROOT / "poiest").rglob("*.py")
        for node in ast.parse(file.read_text(encoding="utf-8")).body
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, n in names.items() if n > 1] == []


def test_tox_pins_the_oldest_version_of_every_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    needed = project["dependencies"] + [
        need for extra in ("dask", "geo", "plot", "serve") for need in extras[extra]
    ]
    pins = map(str.strip, (ROOT / "tox.ini").read_text("utf-8").splitlines())
    oldest = {
        need.replace(">=", "==") for need in needed if not need.startswith("torch")
    }
    assert all("==" in pin for pin in oldest)
    assert oldest - set(pins) == set()
