"""python -m benchmarks.text: `tokens` and `--near-dedup` against their peers, on real text."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

import shardmill
from benchmarks import options, text_corpus
from benchmarks.measure import Measure, measure
from benchmarks.results import extrapolate

PARTS = ("tokens", "near-dedup", "accuracy")
SLOW_PARTS = ("memory", "short-documents")  # they run only if named

_GIGABYTE = 1_000_000_000
_PAIRS = 3000
_DATATROVE = Path(__file__).parent / "peers" / "datatrove_stages.py"
_DATATROVE_SHARES = {"tokens": (0.002, 0.03), "minhash": (0.001, 0.01)}  # of the corpus


class Benchmark:
    def __init__(self, given: argparse.Namespace) -> None:
        from huggingface_hub import hf_hub_download

        self._given, self._out = given, given.dir / "text-out"
        self._size = round(given.scale * _GIGABYTE)
        self._tokenizer = hf_hub_download("openai-community/gpt2", "tokenizer.json")

    def tokens(self) -> None:
        ours = self._ours("tokens", "--tokenizer", self._tokenizer)
        rows = shardmill.load(self._out, columns=["document_lengths"])
        written = sum(int(row["document_lengths"].sum()) for row in rows)
        entries = shardmill.inputs(self._out)
        documents = sum(int(entry.reason.split()[0].replace(",", "")) for entry in entries)
        peer = [sys.executable, "-m", "benchmarks.peers.tokens"]
        self._estimate("datasets.map as in its guide", [*peer, "lists"], (0.01, 0.2), ours)
        for name, how in [("datasets.map with arrays", "arrays"), ("the bare tokenizer", "bare")]:
            self._compare(name, self._peer([*peer, how], self._size).seconds, ours)
        if written != int((self._out / "count").read_text()) + documents:
            raise SystemExit("the rows do not hold the tokenizer's tokens and an end token each")
        self._datatrove("tokens", ours)

    def near_dedup(self) -> None:
        self._datatrove("minhash", self._ours("documents", "--near-dedup"))

    def accuracy(self) -> None:
        pairs = list(text_corpus.edited_pairs(self._given.text, _PAIRS))
        path = self._given.dir / "text-pairs.jsonl"
        path.write_text("".join(json.dumps({"text": t}) + "\n" for p in pairs for t in p[:2]))
        self._measure(self._build("documents", path, "--near-dedup"))
        removed = {entry.source for entry in shardmill.inputs(self._out, outcome="duplicate")}
        print("--near-dedup on copies with known edits")
        for low, high in [(0.9, 1), (0.9, 0.92), (0, 0.6), (0.55, 0.6)]:
            copies = [2 * n + 1 for n, pair in enumerate(pairs) if low <= pair[2] <= high]
            share = sum(f"{path.name}#{n}" in removed for n in copies) / len(copies)
            print(f"  similarity {low} to {high}: {share:.2%} of {len(copies):,} removed")

    def memory(self) -> None:
        """Runs each job once on the corpus, and once on ten copies of it."""
        larger = self._given.dir / "text-ten-times"
        for job, *more in [
            ("tokens", "--tokenizer", self._tokenizer),
            ("documents", "--near-dedup"),
        ]:
            shutil.rmtree(larger, ignore_errors=True)
            corpus = self._corpus(self._size)
            text_corpus.repeated(corpus, larger, 10, distinct=job == "documents")
            self._growth([corpus, larger], job, *more)
        shutil.rmtree(larger)

    def short_documents(self) -> None:
        """Memory for one file of millions of documents, of which many are left out."""
        paths = [
            text_corpus.lines_as_documents(self._corpus(size), self._given.dir / f"{size}.jsonl")
            for size in (self._size // 10, self._size)
        ]
        self._growth(paths, "documents", "--dedup")
        for path in paths:
            path.unlink()

    def _growth(self, corpora: list[Path], job: str, *more: str) -> None:
        print(f"{job} {more[0]}")
        runs = [self._once(self._build(job, corpus, *more)) for corpus in corpora]
        for corpus, run in zip(corpora, runs, strict=True):
            size = sum(
                p.stat().st_size for p in (corpus.iterdir() if corpus.is_dir() else [corpus])
            )
            peak, growth = run.largest_process, run.largest_process / runs[0].largest_process
            print(
                f"  {size / 1e6:,.0f} MB to {run.output_bytes / 1e6:,.0f} MB in "
                f"{run.seconds:.1f} s: largest process {peak / 1e6:.0f} MB, {growth:.2f}×",
                flush=True,
            )

    def _ours(self, job: str, *more: str) -> Measure:
        """Also runs it on a tenth of the corpus, to show how memory grows."""
        tenth, whole = (
            self._measure(self._build(job, self._corpus(size), *more))
            for size in (self._size // 10, self._size)
        )
        growth = whole.largest_process / tenth.largest_process
        print(f"{job} {more[0]}: {whole.seconds:.1f} s for {self._size / 1e6:,.0f} MB")
        print(f"  largest process: {whole.largest_process / 1e6:.0f} MB, {growth:.2f}× a tenth's")
        return whole

    def _datatrove(self, how: str, ours: Measure) -> None:
        if not (python := self._given.datatrove):
            return
        code = "from importlib.metadata import version as v; print(v('datatrove'), v('tokenizers'))"
        own, tokenizers = subprocess.check_output([python, "-c", code], text=True).split()
        name = f"datatrove {own} with tokenizers {tokenizers}"
        self._estimate(name, [python, str(_DATATROVE), how], _DATATROVE_SHARES[how], ours)

    def _estimate(
        self, peer: str, command: list[str], shares: tuple[float, float], ours: Measure
    ) -> None:
        """Runs a slow peer on two shares of the corpus, unless --in-full is given."""
        if self._given.in_full:
            self._compare(peer, self._peer(command, self._size).seconds, ours)
            return
        sizes = [round(share * self._size) for share in shares]
        points = [(size, self._peer(command, size).seconds) for size in sizes]
        measured = " and ".join(f"{seconds:.1f} s for {n / 1e6:g} MB" for n, seconds in points)
        self._compare(f"{peer}, from {measured}", extrapolate(points, self._size), ours)

    def _compare(self, peer: str, seconds: float, ours: Measure) -> None:
        print(f"  {peer}: {seconds:.1f} s, {seconds / ours.seconds:.2f}× our time", flush=True)

    def _build(self, job: str, corpus: Path, *more: str) -> list[str]:
        arguments = [str(corpus), "-o", str(self._out), "--workers", str(self._given.workers)]
        return [sys.executable, "-m", "beam_jobs", "build", job, *arguments, *more]

    def _peer(self, command: list[str], size: int) -> Measure:
        arguments = self._corpus(size), self._out, self._tokenizer, self._given.workers
        return self._measure([*command, *map(str, arguments)])

    def _corpus(self, size: int) -> Path:
        folder = text_corpus.corpus(self._given.dir, self._given.text, size)
        for path in folder.iterdir():  # into the page cache, for every contender alike
            with open(path, "rb") as file:
                while file.read(1 << 24):
                    pass
        return folder

    def _measure(self, command: list[str]) -> Measure:
        """The run with the median time."""
        runs = [self._once(command) for _ in range(self._given.repeats)]
        return sorted(runs)[len(runs) // 2]

    def _once(self, command: list[str]) -> Measure:
        shutil.rmtree(self._out, ignore_errors=True)
        return measure(command, self._out, self._given.workers)


def main() -> None:
    parser = options.parser("python -m benchmarks.text", __doc__)
    parser.set_defaults(corpora=Path())  # it needs none
    parser.add_argument("--scale", type=float, default=1, help="gigabytes of text")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--only", nargs="+", choices=[*PARTS, *SLOW_PARTS], default=PARTS)
    parser.add_argument("--in-full", action="store_true", help="give slow peers all of the text")
    parser.add_argument("--datatrove", metavar="PYTHON", help="of an environment with datatrove")
    parser.add_argument(
        "--text",
        nargs="+",
        type=Path,
        default=[Path(sysconfig.get_path("purelib")), Path("/usr/include"), Path("/usr/share")],
        help="folders of source code and documentation",
    )
    given = options.parse(parser)
    benchmark = Benchmark(given)
    print(f"{given.workers} workers, tokenizers {metadata.version('tokenizers')}")
    for part in given.only:
        getattr(benchmark, part.replace("-", "_"))()
    shutil.rmtree(given.dir / "text-out")


if __name__ == "__main__":
    main()
