"""A book's results, and what survives a bad row or a kill."""

import csv
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from book_files import HEADER, MARKET, TRADES, written
from distributed import LocalCluster
from known_surfaces import black_scholes_call
from significance import SOBOL_BARS

import parabolax as px
from parabolax.book.folder import open_folder
from parabolax.book.results import Book
from parabolax.cli import main

HERE = ThreadPoolExecutor(1)
CALLS = 32  # enough that a run is still going when a blow comes


def calls(count):
    return [HEADER, *(f"c{k},Café,call,,,{80 + k},1,bermudan,100,1" for k in range(count))]


def test_prices_totals_and_the_exit_status(tmp_path, capsys):
    trades = [*TRADES[:2], "=1+1,Café,call,,,110,2,,,-4", "bad,Café,call,,,x,1,,,1"]
    paths, out = written(tmp_path, trades), tmp_path / "out"
    assert main(["book", *map(str, paths), "--rate", "3%", "--out", str(out), "--workers", "1"]) == 2
    first, second, bad = csv.DictReader((out / "prices.csv").read_text("utf-8").splitlines())
    (total,) = csv.DictReader((out / "totals.csv").read_text("utf-8").splitlines())
    spots = np.array([100.5, 100.51, 100.49])
    exact = 10 * black_scholes_call(spots, 95.5, 0.2, 0.03, 1) - 4 * black_scholes_call(spots, 110, 0.2, 0.03, 2)
    assert (first["status"], second["id"], bad["status"], total["unpriced"]) == ("ok", "'=1+1", "bad", "1")
    assert abs(float(total["value"]) - exact[0]) < SOBOL_BARS * float(total["error"]) < 0.25
    assert float(total["delta"]) == pytest.approx((exact[1] - exact[2]) / 0.02, rel=1e-3)
    assert "line 4, column strike" in capsys.readouterr().err


def test_only_changed_rows_are_priced_again_and_order_does_not_matter(tmp_path):
    def price(trades, out):
        priced = []
        paths, report = written(tmp_path, trades), lambda each, *_: priced.append(each.id)
        book = px.price_book(*paths, rate=0.03, out=tmp_path / out, workers=HERE, report=report)
        return priced, {each.id: (each.price, each.delta) for each in book.prices}

    header, *trades = calls(3)
    _, first = price([header, *trades], "a")
    assert price([header, *trades[::-1]], "b")[1] == first
    with (tmp_path / "a/finished.jsonl").open("a") as journal:
        journal.write('{"digest": "cut sh')
    changed = [header, trades[0] + "00", trades[1].replace("81", "85"), trades[2]]
    assert (price(changed, "a")[0], price(changed, "a")[0]) == (["c1"], [])


def test_results_overwrite_nothing_else(tmp_path):
    trades, market, _ = written(tmp_path)
    with pytest.raises(px.InputError, match="would overwrite the input"):
        px.price_book(trades.rename(tmp_path / "prices.csv"), market, rate=0, out=tmp_path)
    with pytest.raises(px.InputError, match="not from an earlier run"):
        px.price_book(written(tmp_path)[0], market, rate=0, out=tmp_path)


@pytest.mark.usefixtures("rough_derivatives")
def test_trades_of_one_shape_compile_once(tmp_path, compilations):
    def price(strike, maturity, spot, volatility):
        kinds = f"put,mean,,{strike},{maturity},bermudan,4", f"call,max,,{strike},{maturity},,"
        trades = [f"t{k},Café Gamma,{kind},1" for k, kind in enumerate([*kinds, f"abs(S[0] - 99),,,,{maturity},,"])]
        market = [MARKET[0], f"Café,{spot},{volatility},0", f"Gamma,90,{volatility},0"]
        compilations.clear()
        book = px.price_book(*written(tmp_path, [HEADER, *trades], market), rate=0.03, workers=HERE, rtol=5e-3)
        assert {each.status for each in book.prices} == {"ok"}
        return compilations.copy()

    assert price(100, 1, 100, 0.2)
    assert price(110, 2.5, 140, 0.35) == price(95, 0.5, 90, 0.15) == []


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    paths = written(tmp_path_factory.mktemp("book"), calls(CALLS))
    return [each.price for each in px.price_book(*paths, rate=0.03, workers=HERE).prices]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_run_resumes(blow, undisturbed, tmp_path):
    paths, journal = written(tmp_path, calls(CALLS)), tmp_path / "trades-priced/finished.jsonl"
    # A shell's background job, such as these tests may be, starts with Ctrl-C ignored.
    script = "import signal; signal.signal(2, signal.default_int_handler); import parabolax.__main__"
    command = [sys.executable, "-c", script, "book", *paths, "--rate", "0.03", "--workers", "1"]
    run = subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True)
    wait_for(lambda: journal.exists() and journal.read_text().count("\n") >= 3)
    run.send_signal(blow)
    assert "Traceback" not in run.communicate(timeout=60)[1]  # which waits for the worker too
    kept, priced = journal.read_text().count("\n"), []
    book = px.price_book(
        *paths, rate=0.03, out=journal.parent, workers=HERE, report=lambda each, *_: priced.append(each)
    )
    assert 0 < len(priced) == CALLS - kept
    assert [each.price for each in book.prices] == undisturbed


def test_a_dask_cluster_finishes_without_a_killed_worker(undisturbed, tmp_path):
    paths, out = written(tmp_path, calls(CALLS)), tmp_path / "out"
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path, "silence_logs": 60}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, ThreadPoolExecutor(1) as thread:
        arguments = ["book", *paths, "--rate", "0.03", "--out", out, "--scheduler", cluster.scheduler_address]
        status = thread.submit(main, [*map(str, arguments)])
        wait_for(
            lambda: status.done() or ((out / "finished.jsonl").exists() and (out / "finished.jsonl").stat().st_size)
        )
        os.kill(cluster.workers[0].pid, signal.SIGKILL)
        assert not status.done()
        assert status.result() == 0
    found = [float(row["price"]) for row in csv.DictReader((out / "prices.csv").read_text("utf-8").splitlines())]
    assert found == pytest.approx(undisturbed, 1e-9)


def test_a_books_tables_keep_their_permissions(tmp_path):
    for _ in range(2):
        for path in tmp_path.glob("*.csv"):
            path.chmod(0o600)
        with open_folder(tmp_path, []) as folder:
            folder.begin([], [])
            folder.end(Book([]))
    assert [path.stat().st_mode & 0o777 for path in tmp_path.glob("*.csv")] == [0o600] * 2
