"""The sizes of ID3 tags, which taggers add to any format, and which stay when files are joined."""

from shardmill.media.audio.window import Window

_ID3V1_BYTES = 128


def id3_size(head: bytes) -> int:
    """The size of the ID3v2 tag that begins with these ten bytes, or 0 if none does."""
    if len(head) < 10 or not head.startswith(b"ID3"):
        return 0
    footer = 10 if head[5] & 0x10 else 0
    return 10 + (head[6] << 21 | head[7] << 14 | head[8] << 7 | head[9]) + footer


def skip_tags(window: Window, position: int) -> int:
    """The position after any ID3v1 or ID3v2 tags at `position`."""
    while True:
        window.seek(position)
        head = window.read(10)
        if not (size := _ID3V1_BYTES if head.startswith(b"TAG") else id3_size(head)):
            return position
        position += size
