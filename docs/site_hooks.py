"""Make a site of pages that are written to be read in the repository.

The README becomes the home page. Each file or folder outside docs/ that a page links to becomes a
page under files/, so the same link works in both places.
"""

import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File

DOCS = Path(__file__).resolve().parent
ROOT = DOCS.parent
README = ROOT / "README.md"
# The path in a link that is neither a URL nor a place on the same page.
LINKED_PATH = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")
TABLE_ROW = re.compile(r"^\|.*", re.MULTILINE)


def site_path(path):
    """Return where a path of the repository lies among the site's sources."""
    if path == README:
        return "index.md"
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    return f"files/{path.relative_to(ROOT).as_posix()}.md"


def linked_paths(page):
    links = LINKED_PATH.findall(page.read_text("utf-8"))
    return {(page.parent / link).resolve() for link in links}


def shown_files(folder):
    return sorted(path for path in folder.iterdir() if path.suffix in (".py", ".yaml"))


def page_for(path):
    """Return Markdown that shows a file, or lists a folder's programs and hparams."""
    title = f"# `{path.relative_to(ROOT).as_posix()}`\n\n"
    if path.is_dir():
        names = [file.name for file in shown_files(path)]
        return title + "".join(f"- [`{name}`]({path.name}/{name}.md)\n" for name in names)
    return f"{title}````{path.suffix.removeprefix('.')}\n{path.read_text('utf-8')}````\n"


def on_files(files, config):
    """Add the home page and the linked files. MkDocs reports a link to one that is missing."""
    files.append(File.generated(config, "index.md", content=README.read_text("utf-8")))
    linked = {path for page in [README, *DOCS.glob("*.md")] for path in linked_paths(page)}
    outside = {path for path in linked - {README} if not path.is_relative_to(DOCS)}
    outside |= {file for path in outside if path.is_dir() for file in shown_files(path)}
    for path in sorted(filter(Path.exists, outside)):
        files.append(File.generated(config, site_path(path), content=page_for(path)))
    return files


def with_plain_bars(row):
    """In a cell's code, GitHub needs a backslash before a bar, and MkDocs would show it."""
    return re.sub(r"`[^`]*`", lambda code: code[0].replace(r"\|", "|"), row[0])


def on_page_markdown(markdown, page, config, files):
    """Point a page's links at the site's copies, and mend its tables."""
    if page.file.src_uri.startswith("files/"):
        return markdown
    markdown = TABLE_ROW.sub(with_plain_bars, markdown)
    folder = ROOT if page.file.src_uri == "index.md" else DOCS
    return LINKED_PATH.sub(lambda link: site_path((folder / link[0]).resolve()), markdown)


class ExamplesAsCode(griffe.Extension):
    """Griffe shows `>>>` lines as code under the heading "Examples:", but not under "Example:"."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^Example:$", "Examples:", obj.docstring.value)
