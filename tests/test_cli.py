"""Exit codes, streams and messages."""

import io
import subprocess
import sys

import polars as pl
import pytest

import hedgerow

SMALL = ("--quick", "--set", "booster.trees=20", "--set", "booster.namer_trees=3")


def test_help_and_version_load_no_numerical_library(cli):
    assert cli("--version").stdout == f"hedgerow {hedgerow.__version__}\n"
    assert all(name in cli("--help").stdout for name in ("demo", "audit", "watch"))
    code = "import sys, hedgerow.cli; print(*{'numpy', 'polars', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""


def test_inspect_explains_and_writes_a_profile(cli, farm, tmp_path):
    farm.rename({"resp_bytes": "[red]\x1b[2Jx"}).write_csv(path := tmp_path / "flows.csv")
    shown = cli("inspect", path, "--write-profile", tmp_path / "mine.toml").stdout
    assert "3,000 rows" in shown
    assert "Policy padding: sets duration (up only)" in shown
    assert "[red]\\x1b[2Jx" in shown
    assert "3,000 rows" in cli("inspect", path, "--profile", tmp_path / "mine.toml").stdout
    assert "is also an input" in cli("inspect", path, "--write-profile", path, expect=2).stderr


def test_train_then_score_to_stdout_and_from_stdin(cli, farm_csv, tmp_path):
    model = tmp_path / "farm.hedge"
    assert cli("train", farm_csv, "--out", model, *SMALL).stdout == ""
    printed = cli("score", model, farm_csv).stdout
    expected = hedgerow.load(model).score(farm_csv)
    assert (
        pl.read_csv(io.StringIO(printed))
        .select("score", "alert")
        .equals(expected.select("score", "alert"))
    )
    assert cli("score", model, "-", input=farm_csv.read_text()).stdout == printed
    assert "is also an input" in cli("score", model, farm_csv, "--out", farm_csv, expect=2).stderr
    assert "not a Hedgerow model" in cli("train", farm_csv, "--out", farm_csv, expect=2).stderr


def test_a_failed_requirement_exits_with_1(cli, farm_csv, tmp_path):
    (tmp_path / "mine.py").write_text("def rule(flows):\n    return flows['orig_bytes'] < 20\n")
    command = ("audit", farm_csv, "--out", "out", "--model", "mine:rule", "--quick")
    done = cli(*command, "--require", "fpr<=0.5", "--require", "asr<=0.5", cwd=tmp_path, expect=1)
    assert "passed: fpr<=0.5" in done.stdout
    assert "FAILED: asr<=0.5 (rule: 1)" in done.stdout
    assert (tmp_path / "out" / "report.html").is_file()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (None, "does not exist"),
        ("", "is empty"),
        ("size,label\n", "a header but no rows"),
        ("size,label\n" + "".join(f"{i}.5,0\n" for i in range(99)), "no attack rows"),
        ("size,label\n1,1\n" + "".join(f"{i}.5,0\n" for i in range(99)), "too few attack flows"),
    ],
    ids=range(5),
)
def test_bad_input_gets_one_sentence_and_exit_2(cli, tmp_path, rows, message):
    if rows is not None:
        (tmp_path / "flows.csv").write_text(rows)
    done = cli("audit", tmp_path / "flows.csv", "--out", tmp_path / "out", expect=2)
    assert message in done.stderr
    assert done.stderr.count("\n") == 1
    assert not (tmp_path / "out").exists()
