"""The values of features, out of the records in which TFDS stores them."""

import io
import zlib
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from shardmill.errors import BadInput
from shardmill.formats.features import Feature
from shardmill.media.audio.downmix import RatedBlock, downmix
from transforms.decode.tfds_features import Declared

Record = Mapping[str, Feature]


def stored_bytes(record: Record, key: str) -> bytes:
    """The value of a feature that holds one string of bytes."""
    value = _stored(record, key)
    if not isinstance(value, list) or len(value) != 1:
        raise BadInput(f"its feature {key!r} is not one string of bytes")
    return value[0]


def stored_class(record: Record, key: str, names: Sequence[str]) -> tuple[int, str]:
    """The number and name of a ClassLabel. TFDS gives -1 to an example without one."""
    value = _stored(record, key)
    if not isinstance(value, np.ndarray) or value.dtype != np.int64 or len(value) != 1:
        raise BadInput(f"its feature {key!r} is not one whole number")
    number = int(value[0])
    if not -1 <= number < len(names):
        raise BadInput(f"its label is {number}, and there are {len(names):,} classes")
    return number, names[number] if number >= 0 else ""


def stored_audio(
    record: Record, audio: Declared, *, sample_rate: int | None, max_samples: int
) -> Iterator[RatedBlock]:
    """As `decode_audio`. TFDS stores samples, whatever the `file_format`, unless `lazy_decode`."""
    # Here, so that reading text or images loads no audio library.
    from shardmill.media.audio.decode import at_one_rate, decode_audio

    if audio.is_file:
        file = io.BytesIO(stored_bytes(record, audio.key))
        return decode_audio(file, sample_rate=sample_rate, max_samples=max_samples)
    rate = audio.sample_rate or 1
    limit = max_samples * rate // max(rate, sample_rate or rate)
    channels = full_scale(_samples(record, audio, limit), audio.dtype).T
    return at_one_rate(downmix([(rate, channels)]), sample_rate)


def full_scale(samples: np.ndarray, dtype: str) -> np.ndarray:
    """Samples of a feature of type `dtype` as float32 in [-1, 1).

    TFDS casts a file's 16-bit or 32-bit samples to that type without scaling them, and does not
    record their width. So for the wider types it is told from the values.
    """
    values = samples.astype(np.float32)
    if dtype in ("int8", "uint8"):
        return (values - 128 * (dtype == "uint8")) / np.float32(128)
    low, high = values.min(initial=0), values.max(initial=0)
    if "float" in dtype and (max(-low, high) <= 1 or (values != np.rint(values)).any()):
        return values
    if dtype != "int16" and low >= -128 and high < 128 and high - low > 2:
        raise BadInput(
            "its samples may be 8-bit, or faint 16-bit ones, and TFDS does not record which; "
            "give the Audio feature the dtype int8 or int16"
        )
    if low >= -(2**15) and high < 2**15:
        return values / np.float32(2**15)
    # A 24-bit file that TFDS decoded is 32-bit, with a lowest byte of all zeros or all ones.
    if low >= -(2**23) and high < 2**23 and not np.isin(values % 256, (0, 255)).all():
        raise BadInput(
            "its samples may be 24-bit, or faint 32-bit ones, and TFDS does not record which; "
            "store them as floats within ±1, or give the Audio feature lazy_decode=True"
        )
    return values / np.float32(2**31)


def _samples(record: Record, audio: Declared, limit: int) -> np.ndarray:
    """(samples, channels), of at most `limit` samples."""
    key, channels = audio.key, audio.shape[1] if len(audio.shape) > 1 else 1
    if audio.shape.count(None) > 1:
        shape, key = _stored(record, f"{key}/shape"), f"{key}/value"
        if not isinstance(shape, np.ndarray) or len(shape) != 2 or not 0 < shape[1] < 2**16:
            raise BadInput(f"its feature {audio.key!r} has no shape of samples by channels")
        channels = int(shape[1])
    values = _stored(record, key)
    if not isinstance(values, np.ndarray):
        if audio.encoding == "none":
            raise BadInput(f"its feature {key!r} holds no numbers")
        dtype = np.dtype(audio.dtype).newbyteorder("<")
        data = stored_bytes(record, key)
        if audio.encoding == "zlib":
            data = _inflate(data, (limit + 1) * (channels or 1) * dtype.itemsize)
        if len(data) % dtype.itemsize:
            raise BadInput(f"its feature {key!r} ends within a sample")
        values = np.frombuffer(data, dtype)
    channels = channels or max(len(values) // (audio.shape[0] or 1), 1)
    if len(values) % channels:
        raise BadInput(f"its {len(values):,} samples do not make {channels} channels")
    if len(values) // channels > limit:
        raise BadInput("the audio has too many samples; raise --max-samples")
    return values.reshape(-1, channels)


def _inflate(data: bytes, most: int) -> bytes:
    """Stops after `most` bytes."""
    inflater = zlib.decompressobj()
    try:
        inflated = inflater.decompress(data, most)
    except zlib.error as error:
        raise BadInput("its compressed samples are damaged") from error
    if not inflater.eof and len(inflated) < most:
        raise BadInput("its compressed samples are cut short")
    return inflated


def _stored(record: Record, key: str) -> Feature:
    if key not in record:
        raise BadInput(f"it has no feature {key!r}")
    return record[key]
