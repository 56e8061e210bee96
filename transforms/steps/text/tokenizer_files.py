"""Finding a Hugging Face tokenizer's files, and loading it."""

import json
import os
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from shardmill.errors import StorageError, UsageError, install_hint
from shardmill.storage import Folder, absolute, is_local
from transforms.inputs.cache import cache_folder
from transforms.inputs.fetch import fetch, is_download

_MAIN = "tokenizer.json"
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@[\w./-]+)?")


class TokenizerFiles(NamedTuple):
    """A tokenizer, and the files that came with it."""

    name: str  # on the Hub, or the name of its file or folder without the path
    definition: bytes  # tokenizer.json
    sibling: Callable[[str], bytes | None]

    def end_token(self) -> str | int | None:
        """The end-of-text token or its id, if the files name one."""
        for file, key in [
            ("tokenizer_config.json", "eos_token"),
            ("special_tokens_map.json", "eos_token"),
            ("config.json", "eos_token_id"),
        ]:
            with suppress(ValueError, AttributeError):
                value = json.loads(self.sibling(file) or b"{}").get(key)
                value = value.get("content") if isinstance(value, dict) else value
                if isinstance(value, str | int):
                    return value
        return None


def find_tokenizer(given: str) -> TokenizerFiles:
    """Reads a file, a folder or a URL, or downloads NAME[@REVISION] from the Hugging Face Hub."""
    import_tokenizers()
    url = fetch(given) if is_download(given) else absolute(given)
    is_file = not os.path.isdir(url) if is_local(url) else url.endswith(".json")
    if is_local(url) and not os.path.exists(url):
        if given.endswith(".json") or not _HUB_NAME.fullmatch(given):
            raise UsageError(f"--tokenizer {given}: there is no such file or folder")
        return _from_hub(given)
    folder, main = posixpath.split(url) if is_file else (url, _MAIN)
    if (definition := Folder(folder).read(main)) is None:
        raise UsageError(f"--tokenizer {given}: there is no {main} in {folder}")
    # The configuration in a folder is that of tokenizer.json, and not of any other file there.
    sibling = Folder(folder).read if main == _MAIN else lambda _: None
    return TokenizerFiles(posixpath.basename(url), definition, sibling)


def _from_hub(given: str) -> TokenizerFiles:
    from huggingface_hub import errors, hf_hub_download

    name, _, revision = given.partition("@")

    def download(file: str) -> bytes:
        with open(hf_hub_download(name, file, revision=revision or None), "rb") as opened:
            return opened.read()

    def sibling(file: str) -> bytes | None:
        with suppress(errors.EntryNotFoundError):
            return download(file)
        return None

    try:
        return TokenizerFiles(given, download(_MAIN), sibling)
    except Exception as error:  # the client raises those of its HTTP library too
        raise UsageError(
            f"--tokenizer {given} is no file or folder, and the Hugging Face Hub gave no {_MAIN} "
            f"for it: {str(error).strip().splitlines()[0]}"
        ) from error


def import_tokenizers() -> Any:
    try:
        import tokenizers
    except ImportError:
        raise UsageError(f"tokens need an extra. {install_hint('tokens')}") from None
    return tokenizers


class LoadedTokenizer:
    """A tokenizer without padding or truncation, in any release of `tokenizers`.

    Raises `ValueError` unless `definition` is the content of a usable tokenizer.json.
    """

    def __init__(self, definition: bytes) -> None:
        self._definition = definition.decode("utf-8-sig")
        self.library = _load(self._definition)
        self._is_compiled = hasattr(self.library, "added_tokens")
        added = (
            self.library.added_tokens
            if self._is_compiled
            else self.library.get_added_tokens_decoder()
        )
        self.special = {id: token.content for id, token in sorted(added.items()) if token.special}

    def ids(self, texts: Sequence[str]) -> list[np.ndarray]:
        """The int64 token ids of each text. May raise `ValueError`.

        No special token is added, and text that spells one stays text.
        """
        encode = partial(self._encoder.encode, add_special_tokens=False)
        if self._is_compiled:
            # All are encoded first, while the tokenizer's tables are in the processor's cache.
            encodings = [encode(text, encode_special_tokens=True) for text in texts]
            return [np.from_dlpack(encoding.ids_dlpack) for encoding in encodings]
        with _as_value_error():
            return [np.array(encode(text).ids, np.int64) for text in texts]

    @cached_property
    def _encoder(self) -> Any:
        """A Unigram model has the special tokens among its pieces, and would find them in text.

        So they get names that no text has.
        """
        if '"unk_id"' not in self._definition:  # saves parsing it; only Unigram has this key
            return self.library
        document = json.loads(self._definition)
        if not isinstance(pieces := document["model"]["vocab"], list):
            return self.library
        names = {name: f"\ufdd0{number}\ufdd1" for number, name in self.special.items()}
        document["model"]["vocab"] = [[names.get(piece, piece), score] for piece, score in pieces]
        for token in document["added_tokens"]:
            token["content"] = names.get(token["content"], token["content"])
        return _load(json.dumps(document | {"post_processor": None}))


def _load(definition: str) -> Any:
    with _as_value_error():
        loaded = import_tokenizers().Tokenizer.from_str(definition)
    if getattr(loaded.model, "dropout", None):
        raise ValueError("it has BPE dropout, which is random; set that to null")
    if hasattr(loaded, "compile"):  # from 1.0 on
        loaded.padding = loaded.truncation = None
        return loaded.compile()
    loaded.no_padding()
    loaded.no_truncation()
    loaded.encode_special_tokens = True
    return loaded


@contextmanager
def _as_value_error() -> Iterator[None]:
    """Before 1.0, `tokenizers` raises a plain `Exception`."""
    try:
        yield
    except Exception as error:
        if type(error) is not Exception:
            raise
        raise ValueError(str(error)) from error


def remember(digest: str, definition: bytes) -> None:
    """Keeps a copy in the user's cache, with which the report can decode a dataset's tokens."""
    with suppress(StorageError):
        if _cache().size(digest) != len(definition):
            _cache().write(digest, definition)


def recall(digest: str) -> bytes | None:
    """What `remember` has kept on this machine."""
    return _cache().read(digest) if re.fullmatch(r"[0-9a-f]{32}", digest) else None


def _cache() -> Folder:
    return Folder(cache_folder()) / "tokenizers"
