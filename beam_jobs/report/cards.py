"""Shows an example as a card. A column's figure goes by the build's settings, or else its shape."""

from collections.abc import Iterator, Mapping
from math import prod
from typing import Any

import numpy as np

from beam_jobs.report import documents, masks, samples, views
from beam_jobs.report.markup import Html, join, number, tag
from shardmill.errors import BadInput
from shardmill.manifest import Manifest
from shardmill.media.encoded import decode_picture
from shardmill.recorded import history_of, steps_by_class
from shardmill.storage import Folder

_MOST_FIGURES, _MOST_FIELDS, _LONGEST_FIELD = 8, 24, 80
_GRID_PIXELS, _GRID_PATCHES, _RUN_SAMPLES = 1 << 20, 512, 32_768


class Cards:
    """The cards of one split."""

    def __init__(self, out: Folder, manifest: Manifest, split: str) -> None:
        self._out, self._manifest, self._split = out, manifest, split
        settings = manifest.settings
        self._read: Mapping[str, Any] = next(iter(history_of(settings)), {})
        self._steps = steps_by_class(settings)
        self._patch = self._made_by("ExtractPatches")
        self._has_masks = bool(self._read.get("sidecars")) or self._reads("ReadImageDataset")
        self._sound = self._made_by("CutChunks") if self._reads("ReadAudio") else None
        self._transcript = "text" if self._reads("ReadUtterances") and self._has("text") else None

    def __iter__(self) -> Iterator[Html]:
        return (self._card(sample) for sample in self._take(6))

    def preview(self) -> Html:
        """The first figure of one example."""
        return join(next(self._figures(sample))[1] for sample in self._take(1))

    def _take(self, wanted: int) -> Iterator[samples.Sample]:
        run, schema = samples.Run(), self._manifest.schema
        if self._patch:
            pixels = prod(n or _GRID_PIXELS for n in schema[self._patch].shape[:2])
            run = samples.Run(min(max(1, _GRID_PIXELS // pixels), _GRID_PATCHES), from_start=True)
        elif self._sound and (length := schema[self._sound].shape[0]):
            run = samples.Run(min(max(1, _RUN_SAMPLES // length), _GRID_PATCHES), length)
        if (
            run.length > 1
            and wanted > 1
            and (self._manifest.settings["write"] or {}).get("shuffle")
        ):
            wanted *= 3  # each piece is alone, and small
        return samples.take(self._out, self._manifest, self._split, wanted, run)

    def _card(self, sample: samples.Sample) -> Html:
        first, last = sample.examples[0], sample.examples[-1]
        where = f"example {sample.position:,} · offset {first['offset']:,}"
        if more := len(sample.examples) - 1:
            where = f"examples {sample.position:,}–{sample.position + more:,} · "
            where += f"offsets {first['offset']:,}–{last['offset']:,}"
        if not first["source"] and self._manifest.format.scans_with_index:
            where = f"example {sample.position:,}"  # its origin went with the index
        fields = [
            tag("li", tag("span", name), " ", self._field(name, first[name]))
            for name in self._names()
            if _is_field(first[name]) and not (name == "label_name" and self._manifest.labels)
        ]
        figures = [
            tag("figure", tag("figcaption", tag("b", name), " ", self._kind(name, first)), figure)
            for name, figure in self._figures(sample)
        ]
        hidden = sum(not _is_field(first[name]) for name in self._names()) - len(figures)
        hidden += len(fields[_MOST_FIELDS:])
        return tag(
            "article.card",
            tag("header", tag("h4", first["source"] or "source not known"), tag("p.note", where)),
            figures,
            views.transcript(first[self._transcript]) if self._transcript else None,
            tag("ul.fields", fields[:_MOST_FIELDS]) if fields else None,
            tag("p.note", f"Columns not shown: {hidden:,}.") if hidden else None,
        )

    def _names(self) -> list[str]:
        """The columns that are shown as fields or figures."""
        return [name for name in self._manifest.schema if name != self._transcript]

    def _field(self, name: str, value: Any) -> str:
        if isinstance(value, str):
            return value
        labels = self._manifest.labels
        if name == "label" and value.dtype.kind in "iu" and 0 <= value < len(labels):
            return f"{value} · {labels[value]}"
        return str(value) if value.dtype.kind in "biu" else number(float(value))

    def _figures(self, sample: samples.Sample) -> Iterator[tuple[str, Html]]:
        names = [n for n in self._names() if not _is_field(sample.examples[0][n])]
        for name in names[:_MOST_FIGURES]:
            with np.errstate(all="ignore"):  # the values may be anything
                if name == "tokens" and "Tokenize" in self._steps:
                    figure = documents.decoded(sample.examples[0], self._steps["Tokenize"])
                else:
                    run = [example[name] for example in sample.examples]
                    figure = self._picture(name, sample.examples[0]) or self._figure(name, run)
            yield name, figure

    def _picture(self, name: str, example: Mapping[str, Any]) -> Html | None:
        """An encoded image, or a mask over its image. None for any other column."""
        column, under = self._manifest.schema[name], self._patch or "image"
        is_encoded = column.encoded not in (None, "audio")
        if is_encoded:
            is_mask = str(column.encoded).endswith("mask")
        else:
            is_mask = name != under and self._has_masks and column.dtype in ("uint8", "uint16")
            is_mask = is_mask and _is_picture(example[name])
        if not (is_encoded or is_mask):
            return None
        try:
            pixels = self._pixels(name, example)
            image = self._pixels(under, example) if is_mask and under in example else None
        except BadInput as error:
            return tag("p.note", f"It cannot be shown: {error}.")
        if image is not None and _is_picture(image) and image.shape[:2] == pixels.shape[:2]:
            return masks.over_image(pixels, image) if image.dtype == np.uint8 else None
        return views.picture(pixels) if is_encoded and pixels.dtype == np.uint8 else None

    def _pixels(self, name: str, example: Mapping[str, Any]) -> np.ndarray:
        encoded = self._manifest.schema[name].encoded
        return decode_picture(example[name], encoded) if encoded else np.asarray(example[name])

    def _figure(self, name: str, run: list[Any]) -> Html:
        value = run[0]
        if isinstance(value, str):
            return views.text(value)
        if not value.size:
            return tag("p.note", "Empty.")
        is_bytes, is_float = value.dtype == np.uint8, value.dtype.kind == "f"
        if is_bytes and name == self._patch and _is_picture(value):
            step = self._steps["ExtractPatches"]
            return views.patches(run, touching=step["stride"] == step["patch_size"])
        if name == "waveform" and self._transcript and value.ndim == 1:
            scaled = value / 32768 if value.dtype == np.int16 else value
            return views.sound(scaled, self._read.get("sample_rate"), views.SPEECH_SAMPLES)
        if self._manifest.schema[name].encoded == "audio":
            return views.encoded_sound(value)
        if value.ndim == 1:
            if name in (self._sound, "waveform", "audio") and (is_float or is_bytes):
                joined = np.concatenate(run) if name == self._sound else value
                return views.sound(joined, self._read.get("sample_rate"))
            if is_bytes:
                return views.raw_bytes(value)
        if value.ndim == 2 and (figure := self._sequence(name, value)):
            return figure
        if is_bytes and _is_picture(value):
            return views.picture(value)
        if value.ndim == 3 and value.shape[2] == 3 and min(value.shape[:2]) >= 8:
            return views.scaled_picture(value)
        if is_bytes and value.ndim == 4 and _is_picture(value[0]):
            return views.frames(value)
        if self._reads("ReadSongs"):
            return views.array(value, ("step", "dimension"))
        return views.array(value) if value.ndim > 1 else views.array(value, ("index",))

    def _sequence(self, name: str, value: np.ndarray) -> Html | None:
        if name == "spectrogram":
            step = self._steps.get("ComputeSpectrogram")
            # Records may bring a spectrogram of their own, of which nothing is known.
            if not step or ("DecodeFrames" in self._steps and not self._has("waveform")):
                return views.spectrogram(value, None, "bin", None)
            bands = "mel band" if step["n_mels"] else "FFT bin"
            seconds = step["hop_length"] / step["sample_rate"]
            return views.spectrogram(value, seconds, bands, step["scale"])
        if name == "roll" or (value.dtype == bool and self._reads("ReadSongs")):
            step = self._steps.get("UnsparsifyNotes", {}) if name == "roll" else {}
            return views.piano_roll(value, step.get("min_note"))
        statistics = (self._manifest.splits[self._split].statistics or {}).get(name)
        if self._reads("ReadFloatFrames") and statistics and statistics.features:
            return views.features(value, statistics.features)
        return None

    def _kind(self, name: str, example: Mapping[str, Any]) -> str:
        column, value = self._manifest.schema[name], example[name]
        return f"{column}, {len(value):,} bytes" if column.encoded else _shape(value)

    def _made_by(self, transform: str) -> str | None:
        name = self._steps.get(transform, {}).get("into", "")
        return name if self._has(name) and self._manifest.schema[name].shape else None

    def _has(self, name: str) -> bool:
        return name in self._manifest.schema

    def _reads(self, transform: str) -> bool:
        return self._read.get("transform") == transform


def _is_field(value: Any) -> bool:
    return len(value) <= _LONGEST_FIELD if isinstance(value, str) else not value.ndim


def _is_picture(value: np.ndarray) -> bool:
    return value.ndim == 2 or (value.ndim == 3 and value.shape[2] in (1, 3, 4))


def _shape(value: Any) -> str:
    return "string" if isinstance(value, str) else f"{value.dtype} {value.shape}"
