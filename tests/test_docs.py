"""Every example in the docs runs, every link leads somewhere, and the reference is current."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(<!-- not run -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# Times, with an offset before them; session ids; durations; the offset of an undo.
VARYING = re.compile(r"( *\d+  )?\d{4}-\d\d-\d\d [\d:]{8}|\b[0-9a-f]{12}\b|\d+\.\d{3}|restore \d+")


def examples(page):
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [(kind, code) for skip, kind, code in blocks if kind in ("python", "sh") and not skip]


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_order(page, tmp_path):
    script = "".join(
        code
        if kind == "python"
        else f"__import__('subprocess').run(['bash', '-ec', {code!r}], check=True)\n"
        for kind, code in examples(page)
    )
    (tmp_path / "example.py").write_text(script, encoding="utf-8")
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [sys.executable, "example.py"],
        cwd=tmp_path,
        env=os.environ | {"PATH": search_path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    if page.name == "tutorial.md":
        printed = VARYING.sub("", done.stdout)
        for _, kind, shown in BLOCK.findall(page.read_text(encoding="utf-8")):
            assert kind != "text" or VARYING.sub("", shown) in printed


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere_and_the_readme_names_every_page():
    for page in PAGES:
        prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to #{anchor}"
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_types_of_aio_are_current():
    tool = runpy.run_path(str(ROOT / "tools" / "aio_types.py"))
    for path in tool["STUBS"]:
        assert (ROOT / path).read_text("utf-8") == tool["stub"](path), "run tools/aio_types.py"


@pytest.mark.parametrize("page", ["commands.md", "api.md"])
def test_the_reference_is_current(page):
    made = runpy.run_path(str(ROOT / "tools" / "reference.py"))["PAGES"][page]()
    assert (ROOT / "docs" / page).read_text(encoding="utf-8") == made, "run tools/reference.py"
