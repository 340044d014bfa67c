"""Error against time, beside other solvers. Ours is then asked for a tenth of the other's error."""

import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from entrants.curve import RATE, SPOTS, VOLATILITY
from growth import hjb_value
from known_surfaces import black_scholes_call
from matplotlib.figure import Figure
from timing import HERE, PARABOLAX, example, heading, measure, row

_SHARES = 1, 0.1, 0.03  # of the peer's error, as our tolerances
_JUDGED = _SHARES.index(0.1)

Command = list[Any]
Curve = np.ndarray  # rows of seconds, root-mean-square error and megabytes


class Contest(NamedTuple):
    title: str
    exact: Any  # a value, or a list of which the worst counts
    peer: str
    budgets: list[Command]  # the peer's, ever larger
    ours: dict[str, Command]  # these take a tolerance
    published: dict[str, Command]


def _contests(folder: Path) -> list[Contest]:
    def script(name: str, *arguments: Any) -> Command:
        return [sys.executable, HERE / f"entrants/{name}.py", *arguments]

    def command(name: str, size: int, *options: Any) -> Command:
        return [*PARABOLAX, *example(name, size, folder), "--json", *options]

    def neural(title: str, name: str, exact: float) -> Contest:
        scheme = {"dbdp1": command(name, 100, "--method", "dbdp1", "--steps", 20)}
        return Contest(title, exact, "deep-fbsde-nn", [script("fbsde", name)], {"backward": command(name, 100)}, scheme)

    return [
        neural("Optimal control, d = 100", "hjb", hjb_value(100)),
        neural("Allen-Cahn, d = 100", "allen-cahn", 0.052781357),  # by reduction to the radius
        Contest(
            "Black-Scholes call, 13 spots",
            black_scholes_call(SPOTS, 1, VOLATILITY, RATE, 1),
            "DeepXDE",
            [script("deepxde_call")],
            {"flow": script("our_call", "flow")},
            {"dgm": script("our_call", "dgm")},
        ),
        Contest(
            "Bermudan max-call, 5 assets",
            26.156,  # the middle of the interval of Becker, Cheridito and Jentzen (2019), which is good to 0.02
            "QuantLib",
            [script("quantlib_max_call", paths) for paths in (10_000, 100_000)],
            {"backward": command("max-call", 5, "--no-greeks"), "backward, with Greeks": command("max-call", 5)},
            {"rdbdp": command("max-call", 5, "--method", "rdbdp", "--steps", 9)},
        ),
        Contest(
            "European basket call, 4 assets",
            28.0073695,  # Choi (2018)
            "SciPy's Sobol points",
            [script("sobol_basket")],
            {"sobol": command("basket-call", 4, "--no-greeks")},
            {},
        ),
    ]


def _curve(commands: list[Command], exact: Any, seeds: int) -> Curve:
    """A command may report several times as it goes."""
    points = []
    for command in commands:
        runs = [measure(*command, "--seed", seed) for seed in range(seeds)]
        for reports in zip(*(run.results() for run in runs), strict=True):
            misses = [np.max(np.abs(np.subtract(result["value"], exact))) for _, result in reports]
            seconds = np.mean([seconds for seconds, _ in reports])
            points.append((seconds, np.sqrt(np.mean(np.square(misses))), max(run.megabytes for run in runs)))
    return np.array(points)


def benchmark(folder: Path, seeds: int, picture: Path) -> None:
    heading("problem", "solver", "tolerance", "error", "seconds", "peak MB", "times as fast", "times as near")
    drawn = []
    for contest in _contests(folder):
        peer = _curve(contest.budgets, contest.exact, seeds)
        tolerances = [f"{share * peer[-1, 1]:.1e}" for share in _SHARES]
        curves, rows = {contest.peer: peer}, [(contest.peer, "", peer[-1])]
        for k, (name, command) in enumerate(contest.ours.items()):
            # One curve for each picture is enough.
            drawing = k == 0 and bool(contest.published)
            asked = tolerances if drawing else [tolerances[_JUDGED]]
            curve = _curve([[*command, "--atol", each] for each in asked], contest.exact, seeds)
            curves |= {f"Parabolax {name}": curve} if drawing else {}
            rows.append((f"`{name}`", tolerances[_JUDGED], curve[_JUDGED * drawing]))
        for name, command in contest.published.items():
            curves[f"{name}, as published"] = curve = _curve([command], contest.exact, seeds)
            rows += [(f"`{name}`", "", point) for point in curve]
        for k, (name, tolerance, (seconds, error, megabytes)) in enumerate(rows):
            ratios = [f"{ratio:.1f}" * (k > 0) for ratio in peer[-1, :2] / (seconds, error)]
            row(
                [
                    contest.title * (k == 0),
                    name,
                    tolerance,
                    f"{error:.1e}",
                    f"{seconds:.1f}",
                    f"{megabytes:.0f}",
                    *ratios,
                ]
            )
        drawn += [(contest.title, curves)] * bool(contest.published)
    _draw(drawn, picture)


def _draw(panels: list[tuple[str, dict[str, Curve]]], path: Path) -> None:
    figure = Figure(figsize=(3 * len(panels), 3.2), dpi=110, layout="constrained")
    for axes, (title, curves) in zip(figure.subplots(1, len(panels)), panels, strict=True):
        for (name, curve), style in zip(curves.items(), ("C1s-", "C0o-", "C7^"), strict=True):
            axes.loglog(curve[:, 0], curve[:, 1], style, label=name, markersize=5)
        axes.set(title=title, xlabel="seconds, whole process", xlim=(1, 100))
        axes.set_xticks([1, 3, 10, 30, 100], ["1", "3", "10", "30", "100"])
        axes.margins(y=0.3)
        axes.legend(fontsize=8, frameon=False)
    figure.supylabel("true error", fontsize=10)
    figure.savefig(path)
