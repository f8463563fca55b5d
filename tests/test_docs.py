"""The Python examples of each page run in order, in one namespace, in an empty folder."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda p: p.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(), {"__name__": "example"}
    for example in EXAMPLE.finditer(text):
        padding = "\n" * text.count("\n", 0, example.start(1))  # so that tracebacks give the page's own lines
        exec(compile(padding + example[1], str(page), "exec"), namespace)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_architecture_shows_the_real_program(monkeypatch, capsys):
    monkeypatch.setenv("TAUT_DEBUG", "1")
    text = (ROOT / "docs" / "architecture.md").read_text()
    exec(EXAMPLE.search(text)[1], {"__name__": "example"})
    printed = re.sub(r"driver\(.*\)\(\)", "driver(...)()", capsys.readouterr().err)
    (_, before), *passes = re.findall(r"^# (.*)\n((?:[^#].*\n)*)", printed, re.MULTILINE)
    assert before in text and passes
    for title, after in passes:
        added = [f"`{line.strip()}`" for line in after.splitlines() if line not in before.splitlines()]
        assert re.search(rf"\| `{title.split(':')[0]}` \|.*\| {re.escape(', '.join(added) or 'No change')} \|", text)
        before = after or before
