"""MkDocs hooks: the pages that come from outside docs/, and the reference, which comes from the code."""

import posixpath
import re
import runpy
from pathlib import Path

from mkdocs.structure.files import File
from pygments.formatters import HtmlFormatter

ROOT = Path(__file__).parents[1]
#: Pages of the repository's root, and their names on the site.
ROOT_PAGES = {"README.md": "index.md", "CONTRIBUTING.md": "contributing.md", "CHANGELOG.md": "changelog.md"}
LINK = re.compile(r"(?<=\]\()(?!https?:|#)[^)#\s]+")


def on_files(files, config):
    pages = {name: (ROOT / source).read_text(encoding="utf-8") for source, name in ROOT_PAGES.items()}
    pages |= {f"examples/{path.stem}.md": example_page(path) for path in sorted((ROOT / "examples").glob("*.py"))}
    pages |= runpy.run_path(str(ROOT / "tools" / "reference.py"))["pages"]()
    pages["code.css"] = HtmlFormatter(style="friendly").get_style_defs(".codehilite")
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    return files


def example_page(path):
    return f"# examples/{path.name}\n\n```python\n{path.read_text(encoding='utf-8')}```\n"


def on_page_markdown(markdown, page, config, files):
    """Links are written to work in the repository, so those that cross the edge of docs/ are turned to the site's."""
    name = page.file.src_uri
    if "/" in name:
        return markdown
    markdown = markdown.replace("<!-- prints -->", '<div class="prints"></div>\n')  # for style.css
    folder = "" if name in ROOT_PAGES.values() else "docs"
    return LINK.sub(lambda link: site_path(posixpath.normpath(posixpath.join(folder, link[0]))), markdown)


def site_path(path):
    if path.startswith("examples/"):
        return path.removesuffix(".py") + ".md"
    return ROOT_PAGES.get(path, path.removeprefix("docs/"))
