"""The splits that a corpus shows in its own paths, such as train/ and test/. Pure functions."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from transforms.inputs.archive_names import as_folder
from transforms.spill import Spool

TRAIN = "train"

# The words and the names of the splits are those of Hugging Face Datasets.
_SPLIT_OF_WORD = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["validation", "valid", "val", "dev"], "validation"),
    **dict.fromkeys(["test", "testing", "eval", "evaluation"], "test"),
}
_WORD = re.compile(rf"(?<![^-._ 0-9])({'|'.join(_SPLIT_OF_WORD)})(?:set)?(?![^-._ 0-9])")
_DESCRIPTION = re.compile(
    r"(readme|licen[cs]e|copying|notice|citation|changelog|metadata)\b.*|.*\.[ct]sv", re.IGNORECASE
)


class SplitFolder(NamedTuple):
    """Where the files of a split folder go."""

    split: str
    prefix: str  # replaces the folder's path in the names of its files


def describes_corpus(path: str) -> bool:
    """Whether the file is a README, a licence or a table, which belongs to no split."""
    return bool(_DESCRIPTION.fullmatch(path.rpartition("/")[2]))


def split_in_name(name: str) -> str | None:
    """The split that a file's or folder's name shows: `validation` for val2017."""
    return _SPLIT_OF_WORD.get(_word(name))


def split_of_names(names: Collection[str]) -> dict[str, str]:
    """The split of each of a corpus's names that shows one, such as dev.tsv or val2017."""
    words = {name: word for name in names if (word := _word(name))}
    splits = _split_names(set(words.values()))
    return {name: splits[word] for name, word in words.items()}


def find_split_folders(
    paths: Sequence[str], tops: Collection[str], other_splits: Collection[str]
) -> dict[str, SplitFolder]:
    """The folders and archives that are splits, by their paths.

    Args:
        paths: The paths of the corpus's files.
        tops: The paths of the INPUTs themselves, each ending in a slash unless it is empty.
        other_splits: The splits that have files from elsewhere too.
    """
    files_in = Counter(path.rpartition("/")[0] for path in paths)
    levels: dict[int, Counter[str]] = defaultdict(Counter)  # the files below each named folder
    for folder, count in files_in.items():
        names = folder.split("/")
        for depth, name in enumerate(names):
            if _word(name):
                levels[depth]["/".join(names[: depth + 1])] += count
    if not levels:
        return {}
    wrapper = _common_folder({p.rpartition("/")[0] for p in paths if not describes_corpus(p)})
    for _, named in sorted(levels.items()):
        if _are_splits(named, files_in.total(), {*tops, wrapper} - _above(wrapper)):
            return _with_prefixes(named, other_splits)
    # A single folder is a wrapper, unless it is plainly held out, as in corpus/test.
    top = wrapper.partition("/")[0]
    is_held_out = _SPLIT_OF_WORD.get(top.lower(), TRAIN) != TRAIN
    return _with_prefixes([top], other_splits) if is_held_out else {}


def splits_in_names(paths: Sequence[str]) -> Iterator[str | None] | None:
    """Each file's split, for a corpus of files like wiki.train.txt and wiki.test.txt.

    Returns None unless most paths name a split, with train and another among them.
    """
    if not any("train" in path.lower() for path in paths):
        return None
    start = len(_common_folder({path.rpartition("/")[0] for path in paths}))
    words = Spool(next(filter(None, map(_word, path[start:].split("/"))), "") for path in paths)
    found = set(words) - {""}
    splits = {_SPLIT_OF_WORD[word] for word in found}
    unnamed = sum(not (w or describes_corpus(p)) for w, p in zip(words, paths, strict=True))
    if TRAIN not in splits or len(splits) < 2 or unnamed > sum(map(bool, words)):
        return None
    return map(_split_names(found).get, words)


def _are_splits(named: Counter[str], total: int, tops: Collection[str]) -> bool:
    """Tells splits from classes such as train, bullet_train and test_tube among many others."""
    splits = {_SPLIT_OF_WORD[_word(path.rpartition("/")[2])] for path in named}
    if len(splits) > 1 and 2 * named.total() >= total:
        return True
    plain: dict[str, set[str]] = defaultdict(set)  # by parent: those named by the word alone
    for path in named:
        parent, slash, name = path.rpartition("/")
        if split := _SPLIT_OF_WORD.get(as_folder(name).lower()):
            plain[parent + slash].add(split)
    return any(some - {TRAIN} and (TRAIN in some or at in tops) for at, some in plain.items())


def _with_prefixes(paths: Collection[str], other_splits: Collection[str]) -> dict[str, SplitFolder]:
    """A prefix keeps as much of a folder's path as tells it from the others of its split."""
    parts = {path: path.rpartition("/") for path in paths}
    names = _split_names({_word(name) for _, _, name in parts.values()})
    siblings = Counter((parent, names[_word(name)]) for parent, _, name in parts.values())
    start = len(_common_folder({parent for parent, _ in siblings}))
    folders = {}
    for path, (parent, slash, name) in parts.items():
        split = names[_word(name)]
        is_alone = siblings[parent, split] == 1 and split not in other_splits
        prefix = parent + slash if is_alone else f"{path}/"
        folders[path] = SplitFolder(split, prefix[start:])
    return folders


def _split_names(words: Collection[str]) -> dict[str, str]:
    """Two held-out words with one meaning, such as eval and test, stay two splits."""
    uses = Counter(_SPLIT_OF_WORD[word] for word in words)
    splits = {word: _SPLIT_OF_WORD[word] for word in words}
    return {w: split if uses[split] == 1 or split == TRAIN else w for w, split in splits.items()}


def _word(name: str) -> str:
    """The word for a split in a file's or folder's name, or "" unless it names just one split."""
    words: list[str] = _WORD.findall(name.lower())
    return words[0] if len({_SPLIT_OF_WORD[word] for word in words}) == 1 else ""


def _common_folder(folders: Iterable[str]) -> str:
    """The deepest folder that holds all of these, with its slash, or ""."""
    common = os.path.commonprefix([f"{folder}/" if folder else "" for folder in folders])  # noqa: RUF071
    return common[: common.rfind("/") + 1]


def _above(folder: str) -> set[str]:
    """The folders above one that ends in a slash, in the same form."""
    return {folder[: at + 1] for at in range(-1, len(folder) - 1) if at < 0 or folder[at] == "/"}
