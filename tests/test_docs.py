"""The manual's examples run: each page's Python blocks, and the commands and examples in its shell blocks, in order.

A block that reads public data follows a line such as <!-- data: series/cav.csv -->, with paths in the reference data.
Those are put in the working folder, under their own names or as `path=name` says. Such blocks run apart from the
page's others.
"""

import pkgutil
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import hidmark
from hidmark.cli import commands

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:<!-- (not run|data:[^>]*) -->\n)?```(\w*)\n(.*?)```", re.DOTALL)


def examples(page, with_data=False):
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    chosen = [block for block in blocks if (block[0].startswith("data:") if with_data else not block[0])]
    return [(mark.split()[1:], language, code) for mark, language, code in chosen if language in ("python", "sh")]


def run_blocks(blocks, page, run, monkeypatch):
    names = {"__name__": "__main__"}
    for _, language, code in blocks:
        if language == "python":
            if re.search(r"import torch|hidmark\.torch", code):
                pytest.importorskip("torch")
            exec(compile(code, page.name, "exec"), names)
        for line in code.replace("\\\n", " ").splitlines() if language == "sh" else ():
            program, *words = shlex.split(line.removeprefix(".venv/bin/"), comments=True) or [""]
            words = [str(ROOT / word) if word.startswith(("src/", "examples/")) else word for word in words]
            if program == "hidmark":
                outcome = run(*words)
                assert outcome.status == 0, f"{line}\n{outcome.err}"
            elif program == "python" and "examples" in Path(words[0]).parts:
                monkeypatch.setattr(sys, "argv", words)
                runpy.run_path(words[0], run_name="__main__")


@pytest.mark.filterwarnings("ignore::hidmark.FitWarning")
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, run, monkeypatch):
    run_blocks(examples(page), page, run, monkeypatch)


@pytest.mark.filterwarnings("ignore::hidmark.FitWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page, True)], ids=lambda page: page.name)
def test_examples_on_public_data_run(page, run, monkeypatch, data):
    blocks = examples(page, with_data=True)
    for path, _, name in (own.partition("=") for own in {own for paths, *_ in blocks for own in paths}):
        (shutil.copytree if (data / path).is_dir() else shutil.copyfile)(data / path, name or Path(path).name)
    run_blocks(blocks, page, run, monkeypatch)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_has_every_public_name_and_command():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    names = [f"`hm.{name}" for name in hidmark.__all__]
    names += [f"`hidmark {module.name}" for module in pkgutil.iter_modules(commands.__path__)]
    assert [name for name in names if not re.search(rf"{name}\b", reference)] == []
