"""The manual's examples run, and print what it says they print."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```output\n(.*?)^```\n)?", re.M | re.S)
FILE = re.compile(r"^```\w+\n(# ([\w.-]+\.(?:py|yaml))\n.*?)^```\n", re.M | re.S)
BREAK = "--- next example ---\n"


def text_of(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page", [each for each in PAGES if EXAMPLE.search(text_of(each))], ids=lambda page: page.name
)
def test_a_pages_examples_run_and_print_what_it_shows(page, tmp_path):
    """A block whose first line is a comment with a file's name is saved under that name first."""
    for content, name in FILE.findall(text_of(page)):
        (tmp_path / name).write_text(content, encoding="utf-8")
    examples = [
        each for each in EXAMPLE.findall(text_of(page)) if not re.match(r"# \S+\.py\n", each[0])
    ]
    script = tmp_path / "examples.py"
    script.write_text(f"print({BREAK!r}, end='')\n".join(code for code, _ in examples), "utf-8")

    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    for (_, shown), printed in zip(examples, done.stdout.split(BREAK), strict=False):
        if shown:
            assert printed.split() == shown.split()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", text_of(page))
    assert [each for each in targets if not (page.parent / each).exists()] == []
