import csv
import json
import subprocess
import sys

import matplotlib.image
import pytest

from parabolax.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return call


def test_from_an_example_to_values_at_points(run, tmp_path):
    assert "kinetic" in run("examples")[1]
    assert run("examples", "kinetic") == (0, "kinetic.toml\n", "")
    status, out, _ = run("solve", "kinetic.toml", "--json", "--save", "s.npz", "--plot", "s.png")
    result = json.loads(out)
    assert (status, result["method"]) == (0, "backward")
    assert abs(result["value"] - 7 / 12) < 1.6 * result["error"] < 1e-3
    assert result["gradient"] == pytest.approx([1, 1], rel=0.01)
    assert matplotlib.image.imread(tmp_path / "s.png").std() > 0.05

    (tmp_path / "p.csv").write_text("id,t,x1,x2,value\n=1+1,0.5,0.3,0.4,mine\nfar,0.5,50,0,\n")
    status, out, err = run("eval", "s.npz", "p.csv", "--json")
    near, far = json.loads(out)
    assert near["value"] == pytest.approx(0.25 + 1 / 24, abs=5e-3)
    assert near["gradient"] == pytest.approx([1, 0.5], abs=0.02)
    assert (near["id"], near["t"], near["input_value"], near["inside"], far["inside"]) == (
        "=1+1",
        0.5,
        "mine",
        True,
        False,
    )
    assert "1 of 2 points lie outside" in err
    row = next(csv.DictReader(run("eval", "s.npz", "p.csv")[1].splitlines()))
    assert (row["id"], float(row["du/dx2"])) == ("'=1+1", pytest.approx(near["gradient"][1]))


def test_the_work_limit_exits_3_with_a_readable_value(run, examples):
    status, out, err = run("solve", examples / "kinetic.toml", "--atol", 1e-9, "--max-seconds", 0, "--steps", 6)
    assert status == 3
    assert out.startswith("value     0.583")
    assert "8 steps" in out
    assert "work limit" in err


def test_a_blow_up_exits_1_with_no_value(run, tmp_path):
    (tmp_path / "p.toml").write_text(
        'dimension = 1\nhorizon = 2\nstart = 0\ndiffusion = 1\ndriver = "y**2"\nterminal = 1'
    )
    status, out, err = run("solve", "p.toml", "--steps", 8, "--json")
    assert (status, out) == (1, "")
    assert "blows up near t = " in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["solve", "missing.toml"], "missing.toml: No such file"),
        (["solve", "hjb.toml", "--method", "other"], "backward"),
        (["solve", "hjb.toml", "--rtol", "tight"], "rtol"),
        (["solve", "hjb.toml", "--steps", "0"], "steps must be"),
        (["solve", "hjb.toml", "--save", "hjb.toml"], "would overwrite"),
        (["solve", "hjb.toml", "--save", "nowhere/s.npz"], "folder that exists"),
        (["solve", "hjb.toml", "--plot", "s.doc"], ".png"),
        (["eval", "hjb.toml", "hjb.toml"], "not a Parabolax solution"),
        (["examples", "hbj"], "did you mean 'hjb'"),
    ],
)
def test_bad_input_exits_2_with_a_message(run, arguments, message):
    run("examples", "hjb")
    status, out, err = run(*arguments)
    assert (status, out) == (2, "")
    assert message in err


def test_an_edited_example_is_not_overwritten(run, tmp_path):
    (tmp_path / "hjb.toml").write_text("mine")
    assert run("examples", "--to", ".")[0] == 2
    assert (tmp_path / "hjb.toml").read_text() == "mine"


@pytest.mark.parametrize("arguments", [["--help"], ["solve", "typo.toml"]])
def test_help_and_typos_do_not_wait_for_jax(arguments, tmp_path):
    (tmp_path / "typo.toml").write_text("dimenson = 1")
    script = f"import sys; from parabolax.cli import main; main({arguments}); sys.exit('jax' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0
    assert "solve" in done.stdout or "dimension" in done.stderr
