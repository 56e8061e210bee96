"""Whether a build may write to OUT, given what is there."""

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from shardmill import sidecars
from shardmill.errors import DatasetError, UsageError
from shardmill.manifest import (
    JOURNAL,
    MANIFEST,
    PRIVATE,
    Manifest,
    NewerFormat,
    Shard,
    parse_manifest,
)
from shardmill.storage import Folder, is_local
from shardmill.verify import size_problem
from transforms.engine import lock
from transforms.engine.commit import finish_commit, remove_runs
from transforms.engine.context import TASKS, WORK
from transforms.engine.previous import SAME, Previous
from transforms.engine.survey import Survey
from transforms.inputs import walk
from transforms.settings import differences, one_sided, unversioned

_REPLACE = "Pass --overwrite to replace it, or choose another OUT."
_UPDATE = "Pass --update to decode just what has changed, or --overwrite to start afresh."
_APPEND = "To add the new inputs and keep every old example, pass --append."


def claim(out: Folder, *, may_change: bool, force_unlock: bool) -> str | Manifest:
    """The token of OUT's lock, or the manifest of a dataset there that is not to be changed."""
    manifest = examine(out, may_change)
    is_kept = manifest and not may_change and out.size(JOURNAL) is None
    if manifest and is_kept and not sidecars.changes(out, manifest):
        return manifest
    token = lock.acquire(out, force=force_unlock)
    try:
        finish_commit(out)
        manifest = examine(out, may_change)  # the lock's last owner may have published since
        if not manifest or may_change:
            remove_runs(out)
            return token
    except BaseException:
        lock.release(token)
        raise
    lock.release(token)
    return manifest


def examine(out: Folder, may_change: bool) -> Manifest | None:
    """The dataset in OUT, if any. Refuses an OUT that holds something else."""
    if walk.exists(out.url) and not walk.is_folder(out.url):
        raise UsageError(f"{out.url} is a file, and OUT must be a folder")
    for folder in (WORK, TASKS) if is_local(out.url) else ():
        if os.path.islink(out.locate(folder)):
            raise UsageError(
                f"{out.locate(folder)} is a link. Remove it: shards are written there and then "
                "renamed, so it must be a folder of its own on the same disk as OUT."
            )
    names = out.names()
    if (data := out.read(MANIFEST)) is not None:
        try:
            return parse_manifest(data, out.locate(MANIFEST))
        except NewerFormat:
            raise
        except DatasetError as error:
            if PRIVATE in names and not may_change:
                raise UsageError(f"{error}\n{_UPDATE}") from error
    foreign = [name for name in names if not walk.is_hidden(name) and name != "lost+found"]
    if foreign and PRIVATE not in names:
        raise UsageError(
            f"{out.url} holds files that Shardmill did not write, such as {foreign[0]}. "
            "Choose a new or empty folder; not even --overwrite touches them."
        )
    return None


def has_lost_manifest(out: Folder) -> bool:
    """Whether OUT, which has no manifest, once had one. An unfinished commit leaves a journal."""
    has_ledger = any(name.startswith("ledger-") for name in (out / PRIVATE).names())
    return has_ledger and out.size(JOURNAL) is None


def refuse_existing(out: Folder) -> UsageError:
    return UsageError(f"{out.url} holds a dataset already. {_REPLACE}")


def check_settings(
    previous: Previous,
    settings: Mapping[str, Any],
    survey: Survey,
    ignored: Iterable[tuple[str, str]] | None = None,
    remedy: str = _REPLACE,
) -> None:
    """Refuses other settings. By default it ignores those that steps learn from the inputs."""
    ignored = {
        *(survey.learnt if ignored is None else ignored),
        *_newer_options(previous, settings),
    }
    found = differences(previous.settings, settings, ignored)
    refuse_if(previous, found, "with other settings", remedy)
    if list(survey.labels.fixed[: len(previous.labels)]) != previous.labels:
        numbered = f"its classes are {', '.join(previous.labels)}, and --labels must begin so"
        refuse_if(previous, [numbered], "with other class numbers", remedy)


def check_up_to_date(previous: Previous, settings: Mapping[str, Any], survey: Survey) -> None:
    """Refuses unless a build with these settings and inputs would give what is there."""
    manifest, header = previous.manifest, previous.header
    assert manifest, "only an update gets past a damaged manifest"
    check_settings(previous, settings, survey)
    stale = [f"{name} has no `version`" for name in unversioned(settings)]
    if header and header.code and header.code != survey.code:
        stale.append("the code of a step, or a value that it uses, has changed")
    refuse_if(previous, stale, "that may be stale", _UPDATE)
    refuse_if(previous, _visible_damage(previous.out, manifest), "that is damaged", _UPDATE)
    if not header:
        lost = f"{manifest.input_results} is missing or damaged"
        refuse_if(previous, [lost], "whose inputs are not known", _UPDATE)
    changes = chain(
        _changed_inputs(previous, survey),
        (f"the class {name} is new" for name in survey.labels.fixed[len(previous.labels) :]),
        differences(manifest.settings, settings, _newer_options(previous, settings)),
    )
    refuse_if(previous, changes, "built from other inputs", f"{_UPDATE}\n{_APPEND}")


def _newer_options(previous: Previous, settings: Mapping[str, Any]) -> set[tuple[str, str]]:
    """The settings that a manifest of format version 1 cannot be compared in."""
    is_old = previous.manifest and previous.manifest.version == 1
    return one_sided(previous.settings, settings) if is_old else set()


def _changed_inputs(previous: Previous, survey: Survey) -> Iterator[str]:
    has_facts = previous.header and previous.header.code  # format version 1 hashed others
    for change in previous.compare(survey.listing, by_name=bool(survey.assigned)):
        kind, split, name, old, item = change
        if kind != SAME:
            yield str(change)
        elif not (has_facts and item and old and old.size is not None and old.split == split):
            continue
        elif old.facts != survey.facts_id(item):
            yield f"the label, row or sidecar of {name} has changed"


def _visible_damage(out: Folder, manifest: Manifest) -> list[str]:
    """What shows without reading the shards."""

    def problem(shard: Shard) -> str | None:
        if manifest.format.scans_with_index and out.size(shard.index) is None:
            return f"{shard.index} is missing"
        return size_problem(out, shard)

    return list(filter(None, out.map(problem, manifest.shards)))


def refuse_if(
    previous: Previous, lines: Iterable[str], verdict: str, remedy: str = _REPLACE
) -> None:
    """Raises `UsageError` if there are any lines, and shows the first ten."""
    found: list[str] = []
    for line in lines:
        if line not in found:  # a file that is read for every split gives a line for each
            found.append(line)
        if len(found) > 10:
            break
    if found:
        shown = [*found[:10], *(["and more"] if found[10:] else [])]
        listed = "".join(f"\n  {line}" for line in shown)
        raise UsageError(f"{previous.out.url} holds a dataset {verdict}:{listed}\n{remedy}")
