"""The reference as Markdown, from the docstrings and from the commands' help."""

import importlib
import inspect
import re
from functools import cached_property
from pathlib import Path

from typer.main import get_command

from hidmark.cli import build_app

APPLICATIONS = ("activity", "reps", "tagging", "speech", "profile", "genes", "coding")
#: Each page's title and modules. The names in the first four are all offered as `hm.NAME`.
PAGES = {
    "models": ("Models, data and fitting", ["api"]),
    "emissions": ("Emission families", ["emissions"]),
    "analysis": ("Analysis and pictures", ["analysis"]),
    "relatives": ("Tracking, networks and decisions", ["relatives"]),
    "applications": ("Applications and adapters", [*(f"apps.{name}" for name in APPLICATIONS), "torch", "hmmlearn"]),
}
MANUAL = "".join(page.read_text(encoding="utf-8") for page in (Path(__file__).parents[1] / "docs").glob("*.md"))
MANUAL_WORDS = set(re.findall(r"[.`](\w+)", MANUAL))
SECTION = re.compile(r"^(\w[\w ]*)\n-{4,}\n((?:.+\n?)*)", re.MULTILINE)


def pages():
    made = {f"api/{name}.md": library_page(*parts) for name, parts in PAGES.items()}
    return made | {"commands.md": "# Commands\n\n" + "\n".join(command_sections(get_command(build_app()), "hidmark"))}


def library_page(title, modules):
    parts = [f"# {title}", "[The overview](../reference.md) groups these names by job."]
    for name in modules:
        module, is_core = importlib.import_module(f"hidmark.{name}"), len(modules) == 1
        parts += [] if is_core else [f"## hidmark.{name}", prose(module.__doc__)]
        for public in sorted([*module.__all__, *getattr(module, "OPTIONAL", ())], key=str.lower):
            value = getattr(module, public)
            if inspect.isclass(value) or inspect.isfunction(value):
                parts += entry(f"hm.{public}" if is_core else public, value, 2 if is_core else 3)
    return "\n\n".join(parts) + "\n"


def entry(name, value, level):
    parts = [f"{'#' * level} {name}", f"```python\n{name}{signature(value)}\n```", prose(inspect.getdoc(value))]
    for member, own in documented_members(value):
        call = signature(own) if callable(own) else ""
        parts.append(f"`.{member}{call}`\n" + as_definition(prose(inspect.getdoc(own))))
    return parts


def documented_members(value):
    """The methods and properties that the manual names. The others serve the library itself, and may change."""
    for name, own in inspect.getmembers(value) if inspect.isclass(value) else ():
        is_member = inspect.isroutine(own) or isinstance(own, property | cached_property)
        if is_member and not name.startswith("_") and name in MANUAL_WORDS and inspect.getdoc(own):
            owner = next(base for base in value.__mro__ if name in vars(base))
            if owner.__module__.startswith("hidmark"):
                yield name, own


def signature(value):
    """Without annotations, which would bury the names."""
    try:
        found = inspect.signature(value)
    except ValueError:  # an exception that adds nothing to its base
        return ""
    bare = [own.replace(annotation=own.empty) for own in found.parameters.values() if own.name != "self"]
    return str(found.replace(parameters=bare, return_annotation=found.empty))


def prose(docstring):
    """NumPy-style sections, whose lines are `name : description`, become tables."""
    return SECTION.sub(lambda found: table(found[1], found[2]), docstring or "").strip()


def table(title, body):
    rows = (line.partition(" : ") for line in re.sub(r"\n +", " ", body).replace("|", "\\|").splitlines())
    return f"| {title.lower()} | |\n|---|---|\n" + "".join(f"| `{name}` | {text} |\n" for name, _, text in rows)


def as_definition(text):
    return ":   " + text.replace("\n", "\n    ")


def command_sections(command, name):
    context = command.context_class(command, info_name=name, terminal_width=110, max_content_width=110)
    if name != "hidmark":
        yield f"{'#' * (name.count(' ') + 1)} {name}\n"
    yield f"```text\n{command.get_help(context)}\n```\n"
    for part, own in getattr(command, "commands", {}).items():
        yield from command_sections(own, f"{name} {part}")
