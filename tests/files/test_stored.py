import json

import jax.numpy as jnp
import numpy as np
import pytest

import parabolax as px

pytestmark = pytest.mark.usefixtures("rough_derivatives")

POINTS = 1 + np.random.default_rng(0).normal(size=(20, 10)) / 4


def test_a_problem_from_a_file_reloads_alone_and_unchanged(bounded, tmp_path):
    bounded.save(tmp_path / "s.npz")
    loaded = px.load(tmp_path / "s.npz")
    assert (loaded.value, loaded.error, loaded.error_parts) == (bounded.value, bounded.error, bounded.error_parts)
    np.testing.assert_equal(loaded.evaluate(0.4, POINTS), bounded.evaluate(0.4, POINTS))


@pytest.mark.parametrize("horizon", [0, 1])
def test_python_functions_must_be_given_again_and_be_the_same(horizon, tmp_path):
    def problem(power=2, sigma=1.0):
        return px.Problem(
            process=px.Diffusion(0, sigma), terminal=lambda x: jnp.sum(x**power), start=1, horizon=horizon
        )

    solution, path = px.solve(problem(), px.Backward()), tmp_path / "s.npz"
    solution.save(path)
    assert px.load(path, problem())(horizon / 2, 1.2) == solution(horizon / 2, 1.2)
    with pytest.raises(px.InputError, match=r"load\(path, problem\)"):
        px.load(path)
    for other in (problem(power=4), problem(sigma=1.1)):
        with pytest.raises(px.InputError, match="another problem"):
            px.load(path, other)


def test_a_version_1_file_gives_the_values_it_gave_when_written(data):
    solution, expected = px.load(data / "version-1.npz"), json.loads((data / "version-1.json").read_text())
    values = solution.evaluate([row["t"] for row in expected], [[row["x1"], row["x2"]] for row in expected])
    for name, found in values._asdict().items():
        np.testing.assert_allclose(found, [row[name] for row in expected], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", ["quote", "scheme", "flow"])
def test_version_1_files_of_a_bermudan_put_still_price_it(data, name):
    """Strike 40, volatility 0.2, rate 0.06, dates 0.5 and 1. Held at half time, it is a European put."""
    value, _, inside, exercise = px.load(data / f"version-1-{name}.npz").at(0.5, [38.0, 30.0])
    assert value == pytest.approx([2.5986, 10], abs=0.1)
    assert (inside.tolist(), exercise.tolist()) == ([True, True], [False, True])


def rewrite(source, target, **changes):
    with np.load(source) as archive:
        np.savez(target, **{name: array for name, array in (dict(archive) | changes).items() if array is not None})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"header": json.dumps({"format": "parabolax-solution", "version": 3})}, "version 3, newer"),
        ({"header": None}, "not a Parabolax solution"),
        ({"hidden.second": None}, "damaged"),
        ({"heads": np.zeros((17, 3, 2), "f4")}, "damaged"),
        ({"tilt": np.array([None, None])}, "damaged"),
    ],
)
def test_a_newer_or_altered_file_is_refused(data, tmp_path, changes, message):
    rewrite(data / "version-1.npz", tmp_path / "s.npz", **changes)
    with pytest.raises(px.InputError, match=message):
        px.load(tmp_path / "s.npz")


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:5000], lambda data: data[:9000] + b"x" * 999 + data[9999:]]
)
def test_a_damaged_file_is_refused(data, tmp_path, damage):
    (tmp_path / "s.npz").write_bytes(damage((data / "version-1.npz").read_bytes()))
    with pytest.raises(px.InputError, match="damaged"):
        px.load(tmp_path / "s.npz")


def test_a_failed_save_leaves_the_old_file(bounded, tmp_path, monkeypatch):
    def fill_the_disk(file, **arrays):
        file.write(b"half")
        raise OSError("no space left")

    (tmp_path / "s.npz").write_bytes(b"old")
    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="no space"):
        bounded.save(tmp_path / "s.npz")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"s.npz": b"old"}


def test_a_quote_is_stored_whatever_kind_of_list_its_terms_came_in(tmp_path):
    option = px.Option("put", strike=40, maturity=2, exercise="bermudan", dates=range(1, 3))
    quote = px.price(option, px.BlackScholes(spot=36, volatility=0.2, rate=0.06), px.Backward(), rtol=0.1, greeks=False)
    quote.save(tmp_path / "quote.npz")
    assert px.load(tmp_path / "quote.npz").trade.option.exercise_dates.tolist() == [1, 2]
