"""HTML in which every plain `str` is text, so that no name can become markup."""

import html
from collections.abc import Iterable, Sequence

_VOID = {"img", "meta", "link"}
_LONGEST_NAME = 400


class Html(str):
    """Markup that is safe as it is."""


def visible(text: str, keep: str = "") -> str:
    """Spells out control characters, such as those that turn the direction of writing."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def join(*children: object) -> Html:
    """Escapes text, flattens lists and generators, and leaves out None."""
    pieces: list[str] = []
    for child in children:
        if isinstance(child, Html):
            pieces.append(child)
        elif isinstance(child, Iterable) and not isinstance(child, str):
            pieces.append(join(*child))
        elif child is not None:
            pieces.append(html.escape(visible(shorten(str(child)))))
    return Html("".join(pieces))


def tag(selector: str, /, *children: object, **attributes: object) -> Html:
    """An element, such as `tag("p.note", "text", id="a")`. `_` in an attribute stands for `-`."""
    name, *classes = selector.split(".")
    given = {"class": " ".join(classes) or None, **attributes}
    spelt = "".join(
        f' {key.replace("_", "-")}="{html.escape(visible(str(value)))}"'
        for key, value in given.items()
        if value is not None
    )
    return Html(f"<{name}{spelt}>" + ("" if name in _VOID else f"{join(children)}</{name}>"))


def preformatted(text: str) -> Html:
    # A browser drops a newline that comes first, so give it one to drop.
    return tag("pre", Html("\n" + html.escape(visible(text, keep="\n\t"))), tabindex=0)


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> Html:
    """A table. A heading that starts with > marks a column of numbers, aligned to the right."""
    kinds = [".number" if head.startswith(">") else "" for head in heads]

    def line(name: str, cells: Iterable[object]) -> Html:
        return tag("tr", (tag(name + k, cell) for k, cell in zip(kinds, cells, strict=True)))

    top = tag("thead", line("th", (head.removeprefix(">") for head in heads)))
    return tag("div.table", tag("table", top, tag("tbody", (line("td", row) for row in rows))))


def shorten(text: str) -> str:
    half = _LONGEST_NAME // 2
    return text if len(text) <= _LONGEST_NAME else f"{text[:half]} … {text[-half:]}"


def number(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:,}" if isinstance(value, int) else f"{value:,.5g}"
