"""The manual's examples run: each page's Python blocks, and the commands and examples in its shell blocks, in order.

A block that reads public data follows a line such as <!-- data: series/cav.csv -->, with paths in the reference data.
Those are put in the working folder, under their own names or as `path=name` says; the files that match a pattern go
into the folder `name`. Such blocks run apart from the page's others. With `hf:OWNER/MODEL` among the paths, they are
skipped unless that model has already been downloaded.

A text block that follows the line <!-- prints --> holds lines that the block before it must print.
"""

import pkgutil
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import hidmark
from hidmark.cli import commands

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(
    r"(?:<!-- data:([^>]*) -->\n)?```(\w*)\n(.*?)```(?:\n\n<!-- prints -->\n```text\n(.*?)```)?", re.DOTALL
)


class Block(NamedTuple):
    needs: str
    language: str
    code: str
    prints: str


def examples(page, with_data=False):
    blocks = map(Block._make, BLOCK.findall(page.read_text(encoding="utf-8")))
    return [block for block in blocks if block.language in ("python", "sh") and bool(block.needs) == with_data]


@pytest.fixture
def run_blocks(run, monkeypatch, capfd):
    def run_line(line):
        program, *words = shlex.split(line.removeprefix(".venv/bin/"), comments=True) or [""]
        words = [str(ROOT / word) if word.startswith(("src/", "examples/")) else word for word in words]
        if program == "hidmark":
            outcome = run(*words)
            assert outcome.status == 0, f"{line}\n{outcome.err}"
            return outcome.out + outcome.err
        if program == "python" and "examples" in Path(words[0]).parts:
            skip_without_torch(Path(words[0]).read_text(encoding="utf-8"))
            monkeypatch.setattr(sys, "argv", words)
            runpy.run_path(words[0], run_name="__main__")
        return capfd.readouterr().out

    def run_all(blocks, page):
        names = {"__name__": "__main__"}
        for block in blocks:
            if block.language == "python":
                skip_without_torch(block.code)
                exec(compile(block.code, page.name, "exec"), names)
                printed = capfd.readouterr().out
            else:
                printed = "".join(map(run_line, block.code.replace("\\\n", " ").splitlines()))
            lines = {"", *map(str.rstrip, printed.splitlines())}
            assert [line for line in block.prints.splitlines() if line not in lines] == [], printed

    return run_all


def skip_without_torch(code):
    if re.search(r"import torch|hidmark\.torch", code):
        pytest.importorskip("torch")


def use_downloaded(model, monkeypatch):
    pytest.importorskip("transformers")
    hub = pytest.importorskip("huggingface_hub")
    if not isinstance(hub.try_to_load_from_cache(model, "config.json"), str):
        pytest.skip(f"{model} has not been downloaded")
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", True)


def copy_in(data, path, name):
    if "*" in path:
        Path(name).mkdir()
        for file in data.glob(path):
            shutil.copyfile(file, Path(name, file.name))
    else:
        (shutil.copytree if (data / path).is_dir() else shutil.copyfile)(data / path, name or Path(path).name)


@pytest.mark.filterwarnings("ignore::hidmark.FitWarning")
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, run_blocks):
    run_blocks(examples(page), page)


@pytest.mark.filterwarnings("ignore::hidmark.FitWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page, True)], ids=lambda page: page.name)
def test_examples_on_public_data_run(page, run_blocks, monkeypatch, data):
    blocks = examples(page, with_data=True)
    for path, _, name in (own.partition("=") for own in {own for block in blocks for own in block.needs.split()}):
        if path.startswith("hf:"):
            use_downloaded(path.removeprefix("hf:"), monkeypatch)
        else:
            copy_in(data, path, name)
    run_blocks(blocks, page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_printed_result_follows_an_example(page):
    checked = [block for with_data in (False, True) for block in examples(page, with_data) if block.prints]
    assert len(checked) == page.read_text(encoding="utf-8").count("\n<!-- prints -->")


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name)
def test_the_gallery_shows_each_example_with_its_picture(example):
    gallery = (ROOT / "docs" / "gallery.md").read_text(encoding="utf-8")
    (picture,) = re.findall(r'savefig\("(.*?)"', example.read_text(encoding="utf-8"))
    assert f"(../examples/{example.name})" in gallery and f"(pictures/{picture})" in gallery
    assert (ROOT / "docs" / "pictures" / picture).stat().st_size < 80_000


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
