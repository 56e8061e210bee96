"""Text to token ids."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from shardmill.errors import BuildError, UsageError
from shardmill.rows import Rows
from shardmill.schema import Column, Schema
from shardmill.storage import Location
from transforms.batch import Batch, Drop, Failure, Note
from transforms.engine.staged import Staged
from transforms.step import replace_column
from transforms.steps.text.filters import TextStep
from transforms.steps.text.tokenizer_files import (
    LoadedTokenizer,
    find_tokenizer,
    import_tokenizers,
    remember,
)

NONE = "none"

_ENCODED = 64  # documents at a time, so that their int64 ids stay in the processor's cache
_compiled: dict[str, LoadedTokenizer] = {}  # by digest: the last that this process has used


@dataclass(eq=False)
class Tokenize(TextStep):
    """Replaces each document's text with its token ids. It needs the extra `tokens`.

    The tokenizer is read or downloaded on construction, so workers need no network, and a hash of
    its content is among the settings. Its own special tokens, padding and truncation are not
    applied, and text that spells a special token stays text.

    Args:
        tokenizer: A tokenizer.json, a folder with one, or NAME[@REVISION] on the Hugging Face Hub.
        bos: The token before each document, or "none". By default, what the tokenizer itself puts
            in front, if anything.
        eos: The token after each document, or "none". By default the end-of-text token that the
            tokenizer's files name.

    Takes the column `text`, a string. Gives `tokens` (None,) in its place, as uint16 if every id of
    the vocabulary fits and otherwise as int32.

    Example:
        >>> documents | Tokenize("openai-community/gpt2") | PackTokens(1024)
    """

    libraries = ("tokenizers",)

    tokenizer: Location
    _: KW_ONLY
    bos: str | None = None
    eos: str | None = None

    def __post_init__(self) -> None:
        files = find_tokenizer(os.fspath(self.tokenizer))
        self._definition, self._release = Staged(files.definition), import_tokenizers().__version__
        self.tokenizer, self.digest = files.name, self._definition.digest
        try:
            tokenizer = self._load().library
        except ValueError as error:
            raise UsageError(
                f"--tokenizer {files.name} is no usable tokenizer.json: {error}"
            ) from error
        remember(self.digest, files.definition)
        self.vocab_size = max(tokenizer.get_vocab().values(), default=0) + 1
        eos = files.end_token() if self.eos is None else self.eos
        if eos is None:
            special = list(self._load().special.values())
            raise UsageError(
                f"the files of {files.name} name no end-of-text token. Pass --eos TOKEN, or --eos "
                f"none. Its special tokens are: {' '.join(special[:12]) or 'none'}"
            )
        self.bos_ids = _prefix(tokenizer) if self.bos is None else _ids(tokenizer, "bos", self.bos)
        self.eos_ids = _ids(tokenizer, "eos", eos)
        # With the defaults filled in, spelling one out is no change.
        self.bos, self.eos = (
            "".join(map(tokenizer.id_to_token, ids)) or NONE for ids in (self.bos_ids, self.eos_ids)
        )

    def output_schema(self, schema: Schema) -> Schema:
        tokens = Column(self._dtype, (None,))
        return replace_column(super().output_schema(schema), "text", tokens=tokens)

    def apply(self, batch: Batch) -> Iterator[Rows | Note]:
        texts = np.asarray(batch.columns["text"]).tolist()
        tokens, is_kept = [], np.ones(len(batch), bool)
        for at in range(0, len(texts), _ENCODED):
            documents = []
            for row, ids in enumerate(self._encode(texts[at : at + _ENCODED]), at):
                if isinstance(ids, ValueError):  # as for a character that has no token
                    is_kept[row] = False
                    yield Failure(batch.source[row], f"the tokenizer cannot encode it: {ids}")
                elif not len(ids):
                    is_kept[row] = False
                    yield Drop(batch.source[row], "", 0)
                else:
                    documents.append(ids)
            tokens += self._with_ends(documents) if documents else []
        if tokens:
            others = batch.select(name for name in batch.columns if name != "text").take(is_kept)
            yield Rows({"tokens": tokens, **others.columns}, others.source, others.offset)

    def _encode(self, texts: list[str]) -> Sequence[np.ndarray | ValueError]:
        try:
            return self._load().ids(texts)
        except ValueError as error:
            return [error] if len(texts) == 1 else [self._encode([text])[0] for text in texts]

    def _with_ends(self, documents: list[np.ndarray]) -> list[np.ndarray]:
        """Each document's ids between `bos` and `eos`, in the column's dtype."""
        before, after = ([np.array(ids)] if ids else [] for ids in (self.bos_ids, self.eos_ids))
        parts = [part for ids in documents for part in (*before, ids, *after)]
        joined = np.concatenate(parts, dtype=self._dtype, casting="unsafe")
        added = len(self.bos_ids) + len(self.eos_ids)
        edges = accumulate([len(ids) + added for ids in documents], initial=0)
        return [joined[start:stop] for start, stop in pairwise(edges)]

    @property
    def _dtype(self) -> str:
        return "uint16" if self.vocab_size <= 1 << 16 else "int32"

    def _load(self) -> LoadedTokenizer:
        if (tokenizer := _compiled.get(self.digest)) is None:
            if (own := import_tokenizers().__version__) != self._release:
                raise BuildError(f"a worker has tokenizers {own}, and the launcher {self._release}")
            tokenizer = LoadedTokenizer(bytes(self._definition.read()))
            _compiled.clear()
            _compiled[self.digest] = tokenizer
        return tokenizer


def _ids(tokenizer: Any, option: str, token: str | int) -> list[int]:
    if token == NONE:
        return []
    spelt = token if isinstance(token, str) else tokenizer.id_to_token(token) or ""
    if (found := tokenizer.token_to_id(spelt)) is None:
        raise UsageError(f"the tokenizer has no token {token!r}; pass another --{option}, or none")
    return [found]


def _prefix(tokenizer: Any) -> list[int]:
    """The ids that the tokenizer puts in front of a text."""
    tokens = (tokenizer.id_to_token(number) or "" for number in range(1000))
    sample = next((token for token in tokens if token.isascii() and token.isalnum()), "a")
    bare = tokenizer.encode(sample, add_special_tokens=False).ids
    whole = tokenizer.encode(sample).ids
    return whole[: next(n for n in range(len(whole) + 1) if whole[n : n + len(bare)] == bare)]
