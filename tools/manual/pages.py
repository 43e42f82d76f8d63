"""MkDocs hooks that add the pages which docs/ does not hold: the README, examples and reference."""

import json
import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File

ROOT = Path(__file__).parents[2]
PACKAGE = "aiokafkalite"
LONG_CLASSES = ("Producer", "Consumer", "ShareConsumer", "Admin")
"""Each has a page of its own. Other names are on their module's page."""
ONLY_RETURNED = ("ArrowBatch", "CommitHandle", "Delivery", "Fault")
"""Users never construct these, so their constructors are not shown."""

generated = {}
"""The text of each added file, by its path in the site."""


def on_config(config):
    reference, examples = dict(reference_pages()), dict(example_pages())
    generated.clear()
    generated.update(reference | examples)
    generated["index.md"] = (ROOT / "README.md").read_text("utf-8")
    generated["site.css"] = Path(__file__).with_name("site.css").read_text("utf-8")
    [pages] = [section["Look up"] for section in config.nav if "Look up" in section]
    pages[pages.index("reference.md")] = {"Reference": ["reference.md", *reference]}
    pages.append({"Examples": [*examples]})


def on_files(files, config):
    for path, text in generated.items():
        files.append(File.generated(config, path, content=text))


def on_page_markdown(markdown, page, **_):
    """Turn links that are right in the repository into links that are right in the site."""
    if page.file.src_uri == "index.md":
        markdown = markdown.replace("](docs/", "](")
    markdown = markdown.replace("](../README.md", "](index.md")
    if page.file.src_uri == "reference.md":
        markdown = re.sub(r"`(aiokafkalite[\w.]*)`", r"[`\1`][\1]", markdown)
    return re.sub(r"\]\((?:\.\./)?(examples/\w+)\.py\)", r"](\1.md)", markdown)


def example_pages():
    for path in sorted(ROOT.glob("examples/*.py")):
        source = path.read_text("utf-8")
        yield f"examples/{path.stem}.md", f"# {path.name}\n\n````python\n{source}````\n"


def reference_pages():
    package = griffe.load(PACKAGE, search_paths=[ROOT], allow_inspection=False)
    modules = {module: exports(module) for module in public_modules(package)}
    public = {each.canonical_path for members in modules.values() for each in members}
    for module, members in modules.items():
        long = [module[name] for name in LONG_CLASSES if name in {each.name for each in members}]
        for each in long:
            yield page_for(each, entry(each, public, heading_level=1))
        entries = [entry(each, public) for each in members if each.name not in LONG_CLASSES]
        heading = directive(module, heading_level=1, members=False, show_root_full_path=True)
        yield page_for(module, heading, *entries)


def public_modules(module):
    yield module
    for name, member in sorted(module.members.items()):
        if not name.startswith("_") and not member.is_alias and member.is_module:
            yield from public_modules(member)


def exports(module):
    if module.path != PACKAGE:
        return [module[name] for name in module.exports]
    # The package makes its `__all__` at run time, from the names that it loads lazily.
    return [module[key.strip("'")] for key in module["_HOMES"].value.keys]


def page_for(subject, *entries):
    title = subject.path.removeprefix(f"{PACKAGE}.")
    path = f"reference/{subject.path}.md"
    return path, "\n".join([f"---\ntitle: {title}\n---\n", *entries])


def entry(member, public, **options):
    if member.is_class:
        # What comes from a private base is shown here. A public base has its own entry.
        bases = [base for base in member.mro() if base.path in public]
        elsewhere = {name for base in bases for name in base.all_members}
        inherited = [name for name in member.inherited_members if name not in elsewhere]
        options["inherited_members"] = [name for name in inherited if not name.startswith("_")]
        options["show_bases"] = not member.mro() or member.mro()[0].path in public
        options["merge_init_into_class"] = member.name not in ONLY_RETURNED
    return directive(member, **options)


def directive(subject, **options):
    return f"::: {subject.path}\n    options: {json.dumps(options)}\n"
