"""The examples in the README and the manual run as written."""

import re
from pathlib import Path

import pytest

import parabolax as px

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize(("page", "value"), [("README.md", 4.590162), ("docs/python.md", 2.958454)])
def test_python_examples(page, value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    assert abs(names["solution"].value - value) < 1.6 * names["solution"].error


def test_the_problem_file_example(tmp_path):
    (text,) = blocks("docs/files.md", "toml")
    (tmp_path / "p.toml").write_text(text, encoding="utf-8")
    assert px.read_problem(tmp_path / "p.toml").dimension == 10
