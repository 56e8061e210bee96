"""shardmill build tokens"""

from __future__ import annotations

from dataclasses import dataclass

import transforms as T
from beam_jobs.cli.main import run_as_module
from beam_jobs.cli.settings import setting
from beam_jobs.documents import DocumentJob
from shardmill.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class Tokens(DocumentJob):
    """Documents to packed rows of token ids, for a language model."""

    tokenizer: str | None = setting(
        None,
        "required: a tokenizer.json, a folder with one, or a name on the Hugging Face Hub",
        parse=str,
        metavar="FILE|NAME",
    )
    length: int = setting(2048, "tokens in each row")
    pack: str = setting(
        "concat",
        "concat cuts every --length tokens; fit splits only documents longer than a row; none "
        "gives a row for each document",
        choices=["concat", "fit", "none"],
    )
    bos: str | None = setting(
        None,
        "the token before each document, or none; by default what the tokenizer puts in front",
        parse=str,
        metavar="TOKEN",
    )
    eos: str | None = setting(
        None,
        "the token after each document, or none; by default the tokenizer's end-of-text token",
        parse=str,
        metavar="TOKEN",
    )

    def steps(self) -> list[T.Step]:
        if not self.tokenizer:
            raise UsageError("--tokenizer is required, as in --tokenizer openai-community/gpt2")
        if self.pack == "none" and self.changed("length"):
            raise UsageError("--pack none keeps each document whole, so --length has no effect")
        if self.pack != "none" and (given := self.changed("label_from", "metadata")):
            raise UsageError(
                f"{given[0]} needs --pack none, as a packed row holds several documents"
            )
        tokenize = T.Tokenize(self.tokenizer, bos=self.bos, eos=self.eos)
        fill = tokenize.eos_ids[0] if tokenize.eos_ids else 0
        return [*super().steps(), tokenize, T.PackTokens(self.length, pack=self.pack, fill=fill)]


if __name__ == "__main__":
    run_as_module("tokens")
