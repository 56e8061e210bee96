"""Real text in quantity, as JSON Lines, and copies of it with known edits."""

import json
import os
import random
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from string import ascii_letters, ascii_lowercase

import msgspec

FILES = 8

_EXTENSIONS = (".py", ".pyi", ".h", ".hpp", ".inc", ".rst", ".md", ".txt", ".html", ".pod", ".pm")


def documents(folders: Sequence[Path]) -> Iterator[str]:
    """The folders' source and documentation files in a seeded order, cut at line ends.

    The lengths are log-normal with a median of 2.4 kB, much like those of web pages.
    """
    walks = (entry for folder in folders for entry in os.walk(folder))
    paths = sorted(
        Path(top, n) for top, _, names in walks for n in names if n.endswith(_EXTENSIONS)
    )
    rng = random.Random(0)
    rng.shuffle(paths)
    for path in (path for path in paths if not path.is_symlink()):
        text, start = path.read_text("utf-8", errors="replace"), 0
        while start < len(text):
            stop = text.find("\n", start + int(rng.lognormvariate(7.8, 1))) + 1 or len(text)
            if stop - start < 1_000_000 and text[start:stop].strip():
                yield text[start:stop]
            start = stop


def corpus(cache: Path, folders: Sequence[Path], size: int) -> Path:
    """A folder of `size` bytes of JSON Lines. A smaller one is the start of a larger."""
    if (folder := cache / f"text-{size}").exists():
        return folder
    draft, written = cache / "text-draft", 0
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    with ExitStack() as stack:
        files = [stack.enter_context(open(draft / f"{n}.jsonl", "wb")) for n in range(FILES)]
        for number, text in enumerate(documents(folders)):
            line = json.dumps({"id": str(number), "text": text}, ensure_ascii=False) + "\n"
            if (written := written + files[number % FILES].write(line.encode())) >= size:
                break
        else:
            raise SystemExit(f"--text has only {written:,} bytes; add folders, or lower --scale")
    return draft.rename(folder)


def repeated(source: Path, folder: Path, times: int, *, distinct: bool) -> None:
    """Fills a new folder with copies of a corpus, for more text than the machine has.

    If `distinct`, each copy's letters are shifted in the alphabet. It then has the original's near
    copies within it, and next to none in the other copies.
    """
    folder.mkdir()
    for number, path in product(range(times), sorted(source.iterdir())):
        target = folder / f"{number}-{path.name}"
        if not (distinct and number):
            os.link(path, target)
            continue
        shifted = ascii_lowercase[number:] + ascii_lowercase[:number]
        table = bytes.maketrans(ascii_letters.encode(), (shifted + shifted.upper()).encode())
        with open(path, "rb") as lines, open(target, "wb") as file:
            for record in map(msgspec.json.decode, lines):
                record["text"] = record["text"].encode().translate(table).decode()
                file.write(msgspec.json.encode(record) + b"\n")


def lines_as_documents(source: Path, path: Path) -> Path:
    """Writes one file with each line of a corpus as a document. About half of those are copies."""
    with open(path, "wb") as file:
        for name in sorted(source.iterdir()):
            with open(name, "rb") as records:
                for record in map(msgspec.json.decode, records):
                    lines = filter(None, record["text"].split("\n"))
                    file.writelines(msgspec.json.encode({"text": line}) + b"\n" for line in lines)
    return path


def shingles(text: str) -> set[tuple[str, ...]]:
    words = re.findall(r"[^\W_]+", text.casefold())
    return {tuple(words[at : at + 5]) for at in range(len(words) - 4)}


def edited_pairs(folders: Sequence[Path], count: int) -> Iterator[tuple[str, str, float]]:
    """Unrelated documents, each with an edited copy and the exact Jaccard similarity of the two."""
    rng, seen = random.Random(1), set[tuple[str, ...]]()
    for text in documents(folders):
        own = shingles(text)
        if not 100 <= len(own) <= 3000 or len(own & seen) > len(own) / 10:
            continue
        seen |= own
        words, rate = text.split(), rng.choice([0.003, 0.006, 0.009, 0.05, 0.06, 0.08])
        for at in rng.sample(range(len(words)), max(round(rate * len(words)), 1)):
            new = f"edit{rng.randrange(10**6)}"
            words[at] = rng.choice(["", new, f"{new} {words[at]}"])
        other = shingles(copy := " ".join(words))
        yield text, copy, len(own & other) / len(own | other)
        if not (count := count - 1):
            return
