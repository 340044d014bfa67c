"""The examples in the README and the manual run as written."""

import re
from pathlib import Path

import pytest

import parabolax as px
from parabolax.methods.catalogue import METHODS

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def page(name):
        exec("\n".join(blocks(name, "python")), names := {"__name__": "manual"})
        return names

    return page


@pytest.mark.parametrize(
    ("page", "value"),
    [
        ("README.md", 4.590162),
        ("docs/python.md", 2.958454),
        ("docs/schemes.md", 0.367879),
        ("docs/surfaces.md", 10.39422),
    ],
)
def test_python_examples(run, page, value):
    solution = run(page)["solution"]
    assert abs(solution.value - value) < 1.6 * solution.error < 0.05 * value


def test_the_pricing_example(run):
    names = run("docs/pricing.md")
    quote, european = names["quote"], px.price(px.Option("put", on="min", strike=90, maturity=2), names["model"])
    assert european.value < quote.lower < 1.1 * european.value
    assert quote(0, names["crash"]) > quote.value + 10
    assert quote.exercise(1, [30, *[100] * 9])


def test_the_book_example(run, examples, tmp_path):
    for path in (examples / "book").iterdir():
        lines = path.read_text(encoding="utf-8").splitlines()[: 4 if path.stem == "trades" else None]
        (tmp_path / path.name).write_text("\n".join(lines), encoding="utf-8")
    assert [each.status for each in run("docs/books.md")["book"].prices] == ["ok"] * 3


def test_links_lead_somewhere():
    for page in ROOT / "README.md", *(ROOT / "docs").glob("*.md"):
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
        (ROOT / "docs/schemes.md").read_text("utf-8"),
        re.MULTILINE,
    )
    listed = {
        name: (kind, [cell == "yes" for cell in cells.split(" | ")]) for name, kind, cells in rows if name in METHODS
    }
    assert listed == {name: (method.__name__, list(method.supports)) for name, method in METHODS.items()}
