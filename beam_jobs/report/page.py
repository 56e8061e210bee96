"""The page of one dataset, an index of several, and where they are written."""

import os
import posixpath
from collections.abc import Iterator, Mapping
from urllib.parse import quote

from beam_jobs.report import documents, tables
from beam_jobs.report.cards import Cards
from beam_jobs.report.markup import Html, join, number, tag
from beam_jobs.report.outcomes import read_outcomes
from beam_jobs.report.style import STYLE
from beam_jobs.report.words import count, size
from shardmill.errors import UsageError
from shardmill.ledger import BAD, USED
from shardmill.manifest import Manifest, read_manifest
from shardmill.recorded import transforms_of
from shardmill.storage import Folder, absolute, is_local

_POLICY = (
    "default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'; "
    "base-uri 'none'; form-action 'none'"
)
_MOST_SPLITS = 8  # that have examples shown
_EXAMPLE_BYTES = 12 << 20


def write_report(location: str, file: str | None = None) -> str:
    """Writes the report on the dataset at `location`, and returns the name of its file."""
    out = Folder(absolute(location))
    file = file or _default_file(out)
    if not file.lower().endswith((".html", ".htm")):  # so that it cannot replace a shard
        raise UsageError(f"-o {file}: the report is one file, whose name must end in .html")
    _write(file, _report(out))
    return file


def write_index(file: str, title: str, pages: Mapping[str, str]) -> None:
    """`pages` maps each dataset's location to the name of its report, which is beside `file`."""
    cards = []
    for location, page in pages.items():
        out = Folder(absolute(location))
        manifest = read_manifest(out)
        link = tag("h3", tag("a", _name(out), href=quote(page)))
        facts = tag("p.note", f"{count(_total(manifest), 'example')} · {_format(manifest)}")
        split = max(manifest.splits, key=lambda name: manifest.splits[name].examples)
        preview = Cards(out, manifest, split).preview()
        cards.append(tag("article.card", tag("header", link, facts), preview))
    top = tag("header", tag("p.brand", "Shardmill"), tag("h1", title))
    lead = tag("p.lead", "One example of each dataset. Its name links to its report.")
    _write(file, _document(title, top, lead, tag("div.cards", cards)))


def _default_file(out: Folder) -> str:
    """Never in OUT, where other tools look for data and an update would leave it stale."""
    name = f"{_name(out)}-report.html"
    if is_local(out.url) and f"{os.getcwd()}/".startswith(f"{os.path.realpath(out.url)}/"):
        return os.path.join(os.path.dirname(out.url), name)
    return name


def _write(file: str, document: str) -> None:
    folder, name = posixpath.split(absolute(file))
    Folder(folder).write(name, document.encode())


def _report(out: Folder) -> str:
    manifest = read_manifest(out)
    outcomes = read_outcomes(out, manifest)
    sections = {
        "Examples": join(_examples(out, manifest)),
        "Lengths": documents.lengths(out, manifest),
        "Duplicates": documents.duplicates(out, manifest),
        "Splits": tables.splits(manifest),
        "Schema": tables.schema(manifest),
        "Labels": tables.labels(manifest),
        "Statistics": tables.statistics(manifest),
        "Inputs": tables.inputs(manifest, outcomes),
        "Settings": tables.settings(manifest),
    }
    sections = {title: content for title, content in sections.items() if content}
    tiles = {
        "Examples": number(_total(manifest)),
        "Size": size(sum(shard.bytes for shard in manifest.shards)),
        "Shards": number(len(manifest.shards)),
        "Inputs used": number(outcomes.counts[USED]),
        "Bad inputs": number(outcomes.counts[BAD]),
    }
    names = (str(transform["transform"]) for transform in transforms_of(manifest.settings))
    chain = [name for name in names if name not in ("IfColumn", "WriteShards")]
    top = tag(
        "header",
        tag("p.brand", "Shardmill report"),
        tag("h1", _name(out)),
        tag("p.lead", " → ".join([*chain, _format(manifest)])),
        tag("dl.tiles", (tag("div", tag("dt", k), tag("dd", v)) for k, v in tiles.items())),
        tables.alerts(manifest, outcomes),
    )
    return _document(
        f"{_name(out)} · Shardmill report",
        top,
        tag("nav", (tag("a", title, href=f"#{title.lower()}") for title in sections)),
        (tag("section", tag("h2", t), content, id=t.lower()) for t, content in sections.items()),
        tag("footer.note", f"Dataset {manifest.id}. To check every record: shardmill verify OUT"),
    )


def _examples(out: Folder, manifest: Manifest) -> Iterator[Html]:
    names = [name for name, split in manifest.splits.items() if split.examples]
    names.sort(key=lambda name: -manifest.splits[name].examples)
    for name in names[:_MOST_SPLITS]:
        cards, room = [], _EXAMPLE_BYTES // len(names[:_MOST_SPLITS])
        for card in Cards(out, manifest, name):
            cards.append(card)
            if (room := room - len(card)) < 0:
                break
        total = count(manifest.splits[name].examples, "example")
        yield tag("h3", name, " ", tag("span.note", f"sampled from {total}"))
        yield tag("div.cards", cards)
    if rest := names[_MOST_SPLITS:]:
        yield tag("p.note", f"No examples are shown of {count(len(rest), 'more split')}.")


def _document(title: str, *body: object) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("link", rel="icon", href="data:,"),  # or a browser asks the server for one
        tag("title", title),
        tag("style", Html(STYLE)),
    )
    return f"<!doctype html>\n{tag('html', head, tag('body', tag('main', body)), lang='en')}\n"


def _name(out: Folder) -> str:
    return posixpath.basename(out.url)


def _total(manifest: Manifest) -> int:
    return sum(shard.examples for shard in manifest.shards)


def _format(manifest: Manifest) -> str:
    name, compression = manifest.format.name, manifest.format.compression
    return name if compression == "none" else f"{name} ({compression})"
