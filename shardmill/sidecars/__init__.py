"""The files beside the manifest by which other tools open a dataset.

Each is a function of the manifest alone, so whoever finds a manifest can write or check them.
"""

from collections.abc import Iterator

from shardmill.formats import Format
from shardmill.manifest import Manifest
from shardmill.sidecars import card, tfds
from shardmill.storage import Folder


def names_for(format: Format) -> tuple[str, ...]:
    return (card.NAME, *(tfds.NAMES if tfds.opens(format) else ()))


def changes(out: Folder, manifest: Manifest) -> dict[str, bytes | None]:
    """What to write to bring the sidecars in line with the manifest. None is a file to remove."""
    found: dict[str, bytes | None] = {}
    if card.NAME in manifest.sidecars:
        text, wanted_card = out.read(card.NAME), card.render(manifest)
        # A card without its seal is somebody's own, or has their edits.
        is_stale = text is None or card.sealed_for(text) not in (None, manifest.id)
        if is_stale or _has_flipped_bit(text, wanted_card):
            found[card.NAME] = wanted_card
    wanted = tfds.render(manifest) if tfds.opens(manifest.format) else {}
    for name in tfds.NAMES:
        data = out.read(name)
        if name not in wanted:
            if data and tfds.is_ours(data):
                found[name] = None
        elif name in manifest.sidecars and data != wanted[name]:
            is_ours = not data or tfds.is_ours(data) or _has_flipped_bit(data, wanted[name])
            found |= {name: wanted[name]} if is_ours else {}
    return found


def _has_flipped_bit(data: bytes | None, wanted: bytes) -> bool:
    """Whether the file differs from what Shardmill wrote in exactly one bit.

    Such a file is written again. Any larger difference may be a user's edit, and is kept.
    """
    if data is None or len(data) != len(wanted):
        return False
    return (int.from_bytes(data) ^ int.from_bytes(wanted)).bit_count() == 1


def problems(out: Folder, manifest: Manifest) -> Iterator[str]:
    wrong = changes(out, manifest)
    for name in wrong:
        fault = "is missing" if out.size(name) is None else "does not match the manifest"
        yield f"{name} {fault}; run the build again to fix that"
    for name in set(tfds.NAMES) & set(manifest.sidecars) - wrong.keys():
        if not tfds.is_ours(out.read(name) or b""):
            yield f"{name} is not Shardmill's, so it was kept; move it away and run the build again"
    if card.is_edited_and_stale(out.read(card.NAME) or b"", manifest):
        yield (
            f"{card.NAME} was edited, so it was kept, and it names the shards of an earlier build; "
            "move it away and run the build again for a new one"
        )
