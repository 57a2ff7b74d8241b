"""The scripts in examples/ run, and the experiments resume."""

import runpy
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from poiest import Pipeline

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)

    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    ("script", "shown"),
    [
        ("quick_start.py", "reasons"),
        ("grid_search.py", "model__dim"),
        ("pictures.py", "charts.png"),
        ("own_dataframe.py", "bakery"),
        ("city_guide.py", "New for dinner near you"),
    ],
)
def test_short_examples(run, script, shown):
    assert shown in run(script)


@pytest.mark.filterwarnings("ignore:Some answers have fewer")
def test_the_questions_of_an_app(run, city):
    city.to_parquet("city.parquet")
    out = run("asking.py", "city.parquet", "--test-size", "0.2")
    at_a_fix = next(line for line in out.splitlines() if "at a fix" in line)
    mobility, nearest, popular = map(float, at_a_fix.split()[-3:])
    assert mobility > max(nearest, popular) > 0.5


def test_the_cluster_example():
    done = subprocess.run(
        [sys.executable, EXAMPLES / "dask_cluster.py"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "[300 rows x 8 columns]" in done.stdout


@pytest.mark.parametrize(
    ("script", "stem", "row"),
    [
        ("accuracy.py", "last", "mobility, told the time"),
        ("sanst_paper.py", "sanst_table3", "poi2vec"),
        ("stuic_san_paper.py", "stuic_variants", "stuic_le"),
        ("tune_baselines.py", "baseline_tuning", "lstpm"),
    ],
)
def test_experiments_write_tables_and_resume(run, script, stem, row, city, monkeypatch):
    city.groupby("user").head(12).to_parquet("city.parquet")
    first = run(script, "city.parquet", "--max-epochs", "1")
    assert row in pd.read_csv(f"results/city_{stem}.csv", index_col=0).index
    monkeypatch.setattr(Pipeline, "fit", None)  # a second run must fit nothing
    assert run(script, "city.parquet", "--max-epochs", "1") == first
