"""The manual's examples print what it says they print, and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "benchmarks/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCED = re.compile(r"^```.*?^```$", re.M | re.S)
FILE = re.compile(r"^```\w+\n(# ([\w.-]+\.(?:py|yaml))\n.*?)^```\n", re.M | re.S)
EXAMPLE = re.compile(
    r"^```python\n(?!# \S+\.py\n)(.*?)^```\n(?:\n```output\n(.*?)^```\n)?", re.M | re.S
)
BREAK = "--- next example ---\n"


def read(page):
    return page.read_text(encoding="utf-8")


def for_each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def run_examples(text, folder):
    """Run a page's examples as one script, and return what each of them prints.

    A block whose first line is a comment with a file's name is saved under that name, and not run.
    A test function that takes no fixture is called.
    """
    for content, name in FILE.findall(text):
        (folder / name).write_text(content, encoding="utf-8")
    script = folder / "examples.py"
    examples = [code for code, _ in EXAMPLE.findall(text)]
    calls = [
        "".join(f"{name}()\n" for name in re.findall(r"^def (test_\w+)\(\)", code, re.M))
        for code in examples
    ]
    steps = [code + call for code, call in zip(examples, calls, strict=True)]
    script.write_text(f"print({BREAK!r}, end='')\n".join(steps), encoding="utf-8")

    done = subprocess.run([sys.executable, script], cwd=folder, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    return done.stdout.split(BREAK)


def find_anchors(page):
    """Return the anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.+)", FENCED.sub("", read(page)), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def find_broken_links(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", FENCED.sub("", read(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in find_anchors(target)):
            broken.append(link)
    return broken


@for_each([page for page in PAGES if EXAMPLE.search(read(page))])
def test_each_example_prints_the_output_shown_and_nothing_else(page, tmp_path):
    shown = [output.split() for _, output in EXAMPLE.findall(read(page))]
    assert [output.split() for output in run_examples(read(page), tmp_path)] == shown


@for_each(PAGES)
def test_every_output_block_follows_an_example(page):
    assert "```output" not in EXAMPLE.sub("", read(page))


@for_each(PAGES)
def test_links_lead_to_files_and_headings(page):
    assert find_broken_links(page) == []


def test_a_link_to_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "## An agent's `name`\n```sh\n# comment\n```\n"
        "[a](#an-agents-name) [b](page.md#an-agents-name) [c](#comment) [d](gone.md)\n"
    )
    assert find_broken_links(page) == ["#comment", "gone.md"]


def test_the_readme_links_to_every_page():
    index = read(ROOT / "README.md")
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in index] == []
