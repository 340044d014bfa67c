"""The examples in the README and the manual run as written."""

import re
import shlex
from pathlib import Path

import pytest
from significance import assert_within_error

import parabolax as px
from parabolax.cli import main
from parabolax.methods.catalogue import METHODS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
VALUES = {
    "README.md": {"solution": 4.590162},
    "docs/tutorial.md": {"solution": 0.817574, "quote": 10.362093},
    "docs/python.md": {"solution": 2.958454},
    "docs/schemes.md": {"solution": 0.367879},
    "docs/finite-difference.md": {"quote": 7.974482},
    "docs/flow.md": {"solution": 10.39422},
}

pytestmark = pytest.mark.usefixtures("rough_derivatives")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def page(name):
        exec("\n".join(blocks(name, "python")), names := {"__name__": "manual"})
        return names

    return page


@pytest.mark.parametrize("page", VALUES)
def test_python_examples(run, page):
    names = run(page)
    for name, value in VALUES[page].items():
        assert_within_error(names[name], value)
        assert names[name].error < 0.03 * value


def test_the_pricing_example(run):
    names = run("docs/pricing.md")
    option = px.Option("put", on="min", strike=90, maturity=2)
    quote, european = names["quote"], px.price(option, names["model"], px.Sobol(), greeks=False)
    assert european.value < quote.lower < 1.1 * european.value
    assert quote(0, names["crash"]) > quote.value + 10
    assert quote.exercise(1, [30, *[100] * 9])


def shorten_the_book():
    """To three trades, since all fifty take a minute."""
    lines = Path("trades.csv").read_text(encoding="utf-8").splitlines()
    Path("trades.csv").write_text("\n".join(lines[:4]), encoding="utf-8")


def test_the_book_example(run):
    main(["examples", "book"])
    shorten_the_book()
    assert [each.status for each in run("docs/books.md")["book"].prices] == ["ok"] * 3


def test_no_python_example_is_left_out():
    tested = {ROOT / page for page in (*VALUES, "docs/pricing.md", "docs/books.md")}
    assert {page for page in PAGES if blocks(page, "python")} == tested


def test_command_examples(tmp_path, monkeypatch):
    """A line with a name in capitals is a synopsis."""
    monkeypatch.chdir(tmp_path)
    Path("scenarios.csv").write_text(*blocks("docs/pricing.md", "csv"), encoding="utf-8")
    lines = [
        line for page in PAGES for line in re.findall(r"^    parabolax ([^A-Z\n]*)$", page.read_text("utf-8"), re.M)
    ]
    assert len(lines) > 10
    for line in sorted(set(lines), key=lambda line: (not line.startswith("examples"), lines.index(line))):
        if line.startswith("book"):
            shorten_the_book()
        assert main(shlex.split(line, comments=True)) == 0, line


def test_the_architecture_page_names_every_folder():
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    folders = [path.name for path in (ROOT / "src/parabolax").glob("[a-z]*") if path.is_dir()]
    assert folders
    assert [name for name in folders if not re.search(rf"\b{name}/|`{name}`", page)] == []


def test_links_lead_somewhere():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
            text = (page.parent / (name or page.name)).read_text(encoding="utf-8", errors="replace")
            titles = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in re.findall(r"\n#+ (.*)", text)]
            assert not anchor or anchor in titles, (page.name, name, anchor)


def test_the_file_examples(tmp_path):
    for name, text in zip(("p.toml", "t.toml"), blocks("docs/files.md", "toml"), strict=True):
        (tmp_path / name).write_text(text, encoding="utf-8")
    assert px.read_problem(tmp_path / "p.toml").dimension == 10
    assert len(px.read_trade(tmp_path / "t.toml")[1].spots) == 3


def test_the_table_of_methods_is_what_they_declare():
    rows = re.findall(
        r"^\| `([\w-]+)` \| `(\w+)` \|.*?\| (yes.*|no.*) \|$",
        (ROOT / "docs/methods.md").read_text("utf-8"),
        re.MULTILINE,
    )
    listed = {
        name: (kind, [cell == "yes" for cell in cells.split(" | ")]) for name, kind, cells in rows if name in METHODS
    }
    assert listed == {name: (method.__name__, list(method.supports)) for name, method in METHODS.items()}
