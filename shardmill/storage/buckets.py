"""Objects in Google Cloud Storage and S3. Whatever goes wrong there is a `StorageError`."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, cast

from shardmill.errors import ShardmillError, StorageError
from shardmill.storage.clients import SCHEMES, Client, Encoded, Listed, client_for
from shardmill.storage.overlap import overlapped
from shardmill.storage.transfers import Download, Upload

_PAGE = 1000  # the most that either service gives


def in_bucket(url: str) -> bool:
    scheme, separator, _ = url.partition("://")
    return bool(separator) and scheme in SCHEMES


class Missing(StorageError):
    """There is no such object, or no such bucket."""


class Object:
    """A name in a bucket, which may stand for an object, a folder of them, or nothing yet."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._scheme, _, self._path = url.partition("://")
        self._bucket, _, self._key = self._path.partition("/")

    def stat(self) -> Listed | None:
        """None where there is no object of just this name."""
        with suppress(Missing), self._request("read") as client:
            if self._key and (info := client.fs.info(self._path))["type"] == "file":
                version = info.get("generation") or info.get("ETag", "")
                return Listed(self._key, info["size"], str(version))
        return None

    def below(self, start: str = "", *, deep: bool, page: int | None = None) -> Iterator[Listed]:
        """What this folder holds whose name begins with `start`, with keys relative to it."""
        prefix = f"{self._key}/" if self._key else ""
        try:
            with self._request("list") as client:
                found = client.listing(self._bucket, prefix + start, deep=deep, page=page or _PAGE)
                yield from (item._replace(key=item.key[len(prefix) :]) for item in found)
        except Missing as error:
            raise StorageError(
                f"cannot reach {self.url}: there is no bucket {self._bucket!r}. "
                "Check its name, or create it."
            ) from error

    def is_folder(self) -> bool:
        return next(self.below(deep=True, page=1), None) is not None or not self._key

    def read(self) -> bytes:
        with self._request("read") as client:
            return bytes(client.fs.cat_file(self._path))

    def read_range(self, start: int, stop: int) -> bytes:
        if start >= stop:
            return b""
        with self._request("read") as client:
            try:
                data = client.get(self._path, start, stop)
            except Encoded:
                raise StorageError(
                    f"cannot read {self.url}: it is stored with a Content-Encoding. "
                    "Upload it again without one."
                ) from None
            except Exception as error:
                if _status(error) == 416:  # the range starts past the end
                    return b""
                raise
        if len(data) > stop - start:
            raise StorageError(f"cannot read {self.url}: the store sent more than was asked for")
        return data

    def open(self) -> BinaryIO:
        def size() -> int:
            with self._request("read") as client:
                return int(client.fs.info(self._path)["size"])

        return io.BufferedReader(Download(self.read_range, size))

    @contextmanager
    def create(self) -> Iterator[BinaryIO]:
        """The object appears, whole, when the block ends without an error."""
        with self._request("write") as client:
            upload = Upload(client, self._path, lambda: self._request("write"))
        with upload:
            yield cast(BinaryIO, upload)
            upload.finish()

    def write_new(self, data: bytes) -> bool:
        if self.stat():  # emulators and some look-alikes of S3 ignore the condition
            return False
        try:
            with self._request("write") as client:
                client.put(self._path, data, if_absent=True)
        except StorageError:
            # Where only the reply was lost, the retry has been refused because of our own object.
            with suppress(Missing):
                return self.read() == data
            raise
        return True

    def copy(self, target: "Object") -> None:
        """Copies within the store. The copy appears whole."""
        with self._request(f"write {target.url} from") as client:
            client.fs.cp_file(self._path, target._path)

    def move(self, target: "Object") -> None:
        self.copy(target)
        self.delete()

    def remove(self) -> None:
        inside = (Object(f"{self.url}/{item.key}") for item in self.below(deep=True))
        for _ in overlapped(Object.delete, inside):
            pass
        self.delete()

    def delete(self) -> None:
        if self._key:  # without one, the client would delete the bucket
            with suppress(Missing), self._request("remove") as client:
                client.fs.rm_file(self._path)

    @contextmanager
    def _request(self, action: str) -> Iterator[Client]:
        """The clients raise errors of many kinds, and a decoder would take some for damage."""
        try:
            yield client_for(self._scheme)
        except (ShardmillError, MemoryError):
            raise
        except FileNotFoundError as error:
            what = f"bucket {self._bucket!r}" if action == "write" else "such object"
            raise Missing(f"cannot {action} {self.url}: there is no {what}") from error
        except Exception as error:
            cause = _explain(error, SCHEMES[self._scheme].sign_in)
            raise StorageError(f"cannot {action} {self.url}: {cause}") from error


def _status(error: BaseException) -> int | None:
    """The HTTP status behind an error of gcsfs or s3fs."""
    if isinstance(reply := getattr(error.__cause__ or error, "response", None), dict):
        return reply.get("ResponseMetadata", {}).get("HTTPStatusCode")
    if isinstance(error, PermissionError) or str(error).startswith("Forbidden"):
        return 403
    code = str(getattr(error, "code", ""))
    return int(code) if code.isdigit() else None


def _explain(error: Exception, sign_in: str) -> str:
    status, kinds = _status(error), " ".join(kind.__name__ for kind in type(error).__mro__)
    said = " ".join(str(error).split())[:400].rstrip(".") or type(error).__name__
    if status == 401 or "Credential" in kinds or "GoogleAuth" in kinds:
        return f"there are no valid credentials ({said}). {sign_in}"
    if status == 403:
        return f"access is denied ({said}). Grant it, or use another account. {sign_in}"
    is_busy = status in (408, 429) or (status or 0) >= 500
    if is_busy or any(word in kinds for word in ("Connect", "Timeout", "Payload")):
        return f"the store is out of reach, even after retries ({said}). Try again later."
    return said
