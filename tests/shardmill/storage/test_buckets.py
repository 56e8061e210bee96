"""gs:// on the GCS emulator and s3:// on moto, each behind a proxy that can misbehave."""

import asyncio
import gc
import gzip
import io
import itertools
import json
import multiprocessing
import re
import sys
import threading
import uuid
import zipfile
from urllib.parse import parse_qsl, urlsplit

import pytest

import shardmill
import transforms as T
from shardmill import StorageError, UsageError
from shardmill.storage import Folder, buckets, clients, connect, transfers
from tests import servers, support
from tests.proxy import Reply, proxy_to
from tests.support import build, build_text, chunks, cli, noise, plain_chunks, write_files
from tests.transforms.inputs.test_archives import below, packed, read
from transforms.inputs import opener, walk
from transforms.inputs.input import Part, Task

pytestmark = pytest.mark.extras

SIZE = 500
SERVERS = {
    "gs": (servers.gcs_emulator, "STORAGE_EMULATOR_HOST", "gcsfs"),
    "s3": (servers.s3_server, "AWS_ENDPOINT_URL", "s3fs"),
}


@pytest.fixture(scope="module", params=SERVERS)
def service(request):
    server, variable, client = SERVERS[request.param]
    pytest.importorskip(client)
    with server("bkt") as env, proxy_to(env[variable]) as proxy:
        proxy.scheme = request.param
        with pytest.MonkeyPatch.context() as patch:
            for name, value in {**env, variable: proxy.url}.items():
                patch.setenv(name, value)
            yield proxy


@pytest.fixture
def store(service, monkeypatch):
    sleep = asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds, *rest: sleep(seconds / 1000, *rest))
    service.reset()
    return service


@pytest.fixture
def folder(store):
    return Folder(f"{store.scheme}://bkt/{uuid.uuid4().hex}")


def refusal(store, status, code):
    if store.scheme == "gs":
        return Reply(status, {}, json.dumps({"error": {"code": status, "message": code}}).encode())
    body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>"
    return Reply(status, {}, body.encode())


def on_disk(root):
    return {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}


def in_store(folder):
    """By fsspec's own listing, not ours."""
    fs, root = connect(folder.url)
    return {name.removeprefix(f"{root}/"): fs.cat_file(name) for name in fs.find(root)}


def upload(root, folder):
    for name, data in on_disk(root).items():
        folder.write(name, data)
    return folder.url


def without_input_results(files):
    return {name: data for name, data in files.items() if "inputs-" not in name}


def downloads(store, name):
    return [r for r in store.requests if name in r.path and "range" in r.headers]


@pytest.fixture
def corpus(tmp_path):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as members:
        members.writestr("x.txt", noise(200_000))
        members.writestr("y.txt", noise(700))
    names = ["a.txt", "a/b.txt", "odd [1] #2 +%20?é.txt", ".git/x/y", ".git/z", "old/data/x"]
    files = {"old/.shardmill/x": 1, "empty.txt": 0, "pack.zip": archive.getvalue()}
    return write_files(tmp_path / "in", dict.fromkeys(names, 3000) | files)


@pytest.mark.parametrize("format", ["tfrecord", "parquet", "arrayrecord"])
def test_same_bytes_as_on_disk_though_the_store_falters(store, folder, corpus, tmp_path, format):
    settings = {"size": SIZE, "format": format, "num_shards": 3}
    local = build_text(corpus, tmp_path / "out", **settings)
    source, out = upload(corpus, folder / "in"), folder / "out"
    count, spoilt = itertools.count(), set()

    def falter(request):
        turn = next(count) % 9
        if turn > 2 or request[:2] in spoilt:
            return store.forward(request)
        spoilt.add(request[:2])
        if turn:  # the store acts, and the reply is lost or cut short
            reply = store.forward(request)
            if turn == 2 and "range" in request.headers:
                return reply._replace(body=reply.body[:10])
        return refusal(store, 503, "SlowDown")

    store.rule = falter
    build_text(source, out.url, **settings)
    assert chunks(out.url) == chunks(local)
    assert shardmill.load(out.url)[-7]["chunk"].tobytes() == chunks(local)[-7][2]
    assert len(spoilt) > 15
    store.reset()
    assert without_input_results(in_store(out)) == without_input_results(on_disk(local))


def test_an_append_and_a_copy_give_the_same_bytes_as_on_disk(folder, tmp_path):
    for root in (str(tmp_path), folder.url):
        for seed, name in enumerate("ba"):
            corpus = write_files(tmp_path / name, {name: noise(3000, seed)})
            build_text(corpus, f"{root}/out", size=SIZE, workers=1, append=True)
        build(T.ReadDataset(f"{root}/out"), [], f"{root}/copy", workers=1, format="parquet")
    for name in ("out", "copy"):
        local = without_input_results(on_disk(tmp_path / name))
        assert without_input_results(in_store(folder / name)) == local
    assert len(chunks(f"{folder.url}/copy")) == 12


def test_the_command_line_builds_and_verifies(folder, tmp_path):
    corpus = write_files(tmp_path / "in", {f"{n}.txt": 5000 for n in range(8)})
    source, out = upload(corpus, folder / "in"), folder / "out"
    cli("build", "text-chunks", source, "-o", out.url, "--chunk-size", SIZE, "--workers", 2)
    assert chunks(out.url) == plain_chunks(corpus, SIZE)
    assert "train" in cli("inspect", out.url).stdout
    shard = f"data/{(out / 'data').names()[0]}"
    out.write(shard, out.read(shard)[::-1])
    done = cli("verify", out.url, code=1)
    assert f"{shard} is damaged" in done.stdout + done.stderr


def test_a_failed_commit_leaves_the_old_dataset_and_a_rerun_finishes(store, folder, tmp_path):
    corpus = write_files(tmp_path / "in", {"a.txt": 5000})
    source, out = upload(corpus, folder / "in"), folder / "out"
    build_text(source, out.url, size=SIZE)

    def refuse_manifest(request):
        is_refused = "manifest.json" in request.path and request.method in ("PUT", "POST")
        return refusal(store, 503, "SlowDown") if is_refused else store.forward(request)

    store.rule = refuse_manifest
    with pytest.raises(StorageError, match=r"cannot write .*manifest\.json.*after retries"):
        build_text(source, out.url, size=100, overwrite=True)
    assert chunks(out.url) == plain_chunks(corpus, SIZE)
    store.reset()
    build_text(source, out.url, size=100, overwrite=True)
    local = build_text(corpus, tmp_path / "out", size=100)
    assert without_input_results(in_store(out)) == without_input_results(on_disk(local))

    store.reset()
    build_text(source, out.url, size=100)
    assert {r.method for r in store.requests} <= {"GET", "HEAD"} and not downloads(store, "a.txt")
    folder.write("in/a.txt", noise(5000, seed=9))
    with pytest.raises(UsageError, match=r"a\.txt has changed"):
        build_text(source, out.url, size=100)


def test_a_dataset_takes_one_request_an_example_and_survives_a_fork(store, folder, tmp_path):
    corpus = write_files(tmp_path / "in", {"a.txt": 500_000})
    local = build_text(corpus, tmp_path / "out", size=SIZE)
    dataset, expected = shardmill.load(upload(local, folder)), plain_chunks(corpus, SIZE)

    def check(position):
        gc.collect()
        assert dataset[position]["chunk"].tobytes() == expected[position][2]

    check(0)
    child = multiprocessing.get_context("fork").Process(target=check, args=[300], daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    store.reset()
    check(600)
    [request] = store.requests
    first, last = map(int, re.findall(r"\d+", request.headers["range"]))
    assert last - first < 200_000


@pytest.mark.parametrize("format", ["tfrecord", "parquet"])
def test_shuffled_batches_take_few_requests_and_equal_the_local_ones(
    store, folder, tmp_path, format
):
    corpus = write_files(tmp_path / "in", {"a.txt": 1_000_000})
    local = build_text(
        corpus, tmp_path / "out", size=SIZE, workers=1, format=format, shard_size=1200
    )
    ours, expected = (
        shardmill.views.Bytes(shardmill.load(out)).batches(50, shuffle=True, buffer_bytes=600_000)
        for out in (upload(local, folder), local)
    )
    store.reset()
    assert list(ours) == list(expected)
    # For 2,000 examples. Parquet has row groups of 192 kB here, so that they mix well.
    assert len(store.requests) < (30 if format == "parquet" else 20)


@pytest.mark.parametrize("size", [10, 6 << 20])
def test_an_upload_appears_whole_or_not_at_all(folder, monkeypatch, size):
    monkeypatch.setattr(transfers, "PART_BYTES", 5 << 20)
    folder.write("x", b"old")

    def parts():
        yield noise(size)
        assert folder.read("x") == b"old"
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        folder.write("x", parts())
    gc.collect()
    assert in_store(folder) == {"x": b"old"}
    folder.write("x", [b"new", noise(size), b"end\r"])
    assert in_store(folder) == {"x": b"new" + noise(size) + b"end\r"}


def test_all_parts_but_the_last_have_one_size(store, folder, monkeypatch):
    monkeypatch.setattr(transfers, "PART_BYTES", 5 << 20)
    parts = [noise(size << 20, size) for size in (6, 7)]
    folder.write("x", parts)
    sizes = [int(r.headers.get("content-length", 0)) for r in store.requests]
    assert folder.read("x") == b"".join(parts)
    if store.scheme == "s3":
        assert [size >> 20 for size in sizes if size >> 20] == [5, 5, 3]


@pytest.mark.parametrize("start", [0, 1000])
def test_a_gzip_encoded_object_is_never_read_wrongly(store, folder, start):
    stored = gzip.compress(noise(5000))
    folder.write("x", stored)

    def encoded(request):  # as both services answer a client that accepts gzip
        reply = store.forward(request)
        if "range" in request.headers:
            return reply._replace(headers=reply.headers | {"content-encoding": "gzip"})
        about = json.loads(reply.body) | {"contentEncoding": "gzip"}
        return Reply(reply.status, {}, json.dumps(about).encode())

    store.rule = encoded
    if store.scheme == "s3":
        assert folder.read_range("x", start, 2000) == stored[start:2000]
    else:
        with pytest.raises(StorageError, match="stored with a Content-Encoding"):
            folder.read_range("x", start, 2000)


def test_write_new_loses_a_race_but_not_to_itself(store, folder):
    def like_the_service(request):  # the emulator ignores the condition; moto keeps it
        if "ifGenerationMatch=0" in request.path and taken:
            return refusal(store, 412, "conditionNotMet")
        return store.forward(request)

    def rival_first(request):
        if request.method in ("PUT", "POST") and not taken:
            headers = {name: v for name, v in request.headers.items() if "checksum" not in name}
            body = request.body.replace(b"mine", rival)
            taken.append(store.forward(request._replace(headers=headers, body=body)))
        return like_the_service(request)

    store.rule = rival_first
    for rival in (b"hers", b"mine"):
        taken = []
        assert folder.write_new(rival.decode(), b"mine") == (rival == b"mine")
        assert folder.read(rival.decode()) == rival
    assert not folder.write_new("mine", b"later")


def test_listings_are_paged_and_fresh(store, folder, monkeypatch):
    def in_pages(request):  # the emulator gives all at once
        reply, query = store.forward(request), dict(parse_qsl(urlsplit(request.path).query))
        if "maxResults" not in query:
            return reply
        page, first = json.loads(reply.body), int(query.get("pageToken", 0))
        last = first + int(query["maxResults"])
        page["nextPageToken"] = str(last) if page["items"][last:] else None
        return Reply(200, {}, json.dumps(page | {"items": page["items"][first:last]}).encode())

    monkeypatch.setattr(buckets, "_PAGE", 2)
    assert folder.names() == [] and folder.size("0.txt") is None
    other, names = clients.SCHEMES[store.scheme]().fs, [f"{n}.txt" for n in range(5)]
    for name in names:
        other.pipe_file(folder.locate(name), b"x")
    store.reset()
    store.rule = in_pages
    assert folder.names() == names and len(store.requests) == 3
    assert folder.size("0.txt") == 1
    assert [item.name for item in T.ReadBytes(folder.url).listing().inputs] == names
    assert [item.name for item in T.ReadBytes(folder.locate("3*")).listing().inputs] == ["3.txt"]


def test_remove_takes_names_literally(folder):
    for name in ("a[1]/x", "a[1]/y/z", "a1/x", "a[1]x"):
        folder.write(name, b"")
    folder.remove("a[1]")
    folder.remove("nothing")
    assert set(in_store(folder)) == {"a1/x", "a[1]x"}


def read_all(location):
    reader = T.ReadBytes(location)
    parts = [Part(item, 0, item.size) for item in reader.listing().inputs]
    return list(reader.read(Task("u", tuple(parts))))


@pytest.mark.parametrize("is_rerun", [False, True])
def test_small_files_are_read_many_at_once(store, folder, tmp_path, is_rerun):
    corpus = write_files(tmp_path / "in", {f"{n}.txt": 100 for n in range(8)})
    upload(corpus, folder)
    if is_rerun:  # which has to hash the files, since they have other revisions in the bucket
        build_text(corpus, tmp_path / "out")
    together = threading.Barrier(8, timeout=20)

    def wait_for_all(request):
        if "range" in request.headers:
            together.wait()
        return store.forward(request)

    store.rule = wait_for_all
    build_text(folder.url, tmp_path / "out")
    assert len(downloads(store, ".txt")) == 8 and not together.broken


def test_a_large_file_is_fetched_once(store, folder, monkeypatch):
    monkeypatch.setattr(opener, "_IN_MEMORY", 1000)
    folder.write("big", noise(3_000_000))
    [item] = T.ReadBytes(folder.locate("big")).listing().inputs
    store.reset()
    with opener.open_part(Part(item, 0, item.size)) as (file, _):
        assert file.read() == noise(3_000_000)
    assert sum(r.headers["range"].startswith("bytes=0-") for r in downloads(store, "big")) == 1


@pytest.mark.parametrize("kind", [".tar", ".tar.gz"])
def test_a_tar_is_listed_in_few_requests_and_a_fault_does_not_make_it_bad(store, folder, kind):
    files = {f"{n}.wav": noise(100_000, n) for n in range(20, 0, -1)}
    folder.write(f"x{kind}", packed(kind, files))
    store.reset()
    reader = T.ReadBytes(folder.url)
    inputs = reader.listing().inputs
    assert len(downloads(store, kind)) < 8
    assert read(inputs) == below(f"x{kind}", files)

    def fail_past_the_start(request):
        is_first = request.headers.get("range", "bytes=0-").startswith("bytes=0-")
        return store.forward(request) if is_first else refusal(store, 403, "AccessDenied")

    store.rule = fail_past_the_start
    for attempt in (reader.listing, lambda: read(inputs)):
        with pytest.raises(StorageError, match=f"cannot read .*x{kind}"):
            attempt()


@pytest.mark.parametrize("name", ["a.txt", "pack.zip"])
def test_a_fault_is_never_bad_input(store, folder, corpus, tmp_path, name):
    folder.write(name, (corpus / name).read_bytes())

    def fail_at_the_start(request):  # a zip's directory, at its end, can still be listed
        is_first = request.headers.get("range", "").startswith("bytes=0-")
        return refusal(store, 503, "SlowDown") if is_first else store.forward(request)

    store.rule = fail_at_the_start
    with pytest.raises(StorageError, match=f"cannot read .*{name}.*after retries"):
        build_text(folder.url, tmp_path / "out", max_bad="100%")


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [
        (401, "Unauthorized", "no valid credentials.*Run `"),
        (403, "AccessDenied", "access is denied"),
        (503, "SlowDown", "out of reach, even after retries"),
    ],
)
def test_a_refusal_is_explained_and_never_taken_for_absence(store, folder, status, code, message):
    store.rule = lambda _: refusal(store, status, code)
    for attempt in (
        lambda: shardmill.load(folder.url),
        T.ReadBytes(folder.url).listing,
        lambda: folder.size("x"),
        lambda: folder.write_new("x", b""),
        lambda: folder.remove("x"),
    ):
        store.requests.clear()
        with pytest.raises(StorageError, match=f"{folder.url}.*{message}"):
            attempt()
        assert len(store.requests) <= 20


def test_a_server_that_is_not_there(store, folder, monkeypatch):
    monkeypatch.setenv(SERVERS[store.scheme][1], f"http://127.0.0.1:{servers.free_port()}")
    with pytest.raises(StorageError, match="out of reach"):
        shardmill.load(folder.url)


def test_a_missing_bucket_is_named_and_not_made(store, corpus):
    url = f"{store.scheme}://absent/x"
    for attempt in (
        lambda: build_text(corpus, url),
        lambda: Folder(url).write("y", b"z"),
        T.ReadBytes(f"{url}/*.txt").listing,
        lambda: shardmill.load(url),
    ):
        with pytest.raises(StorageError, match="there is no bucket 'absent'"):
            attempt()


def test_s3_without_credentials(monkeypatch, tmp_path):
    pytest.importorskip("s3fs")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{servers.free_port()}")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_PROFILE"):
        monkeypatch.delenv(name, raising=False)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    with pytest.raises(StorageError, match=r"no valid credentials.*aws configure"):
        shardmill.load("s3://bkt/x")


@pytest.mark.parametrize(
    ("scheme", "module", "extra"), [("gs", "gcsfs.core", "gcp"), ("s3", "s3fs", "s3")]
)
def test_a_missing_extra(monkeypatch, scheme, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setattr(clients, "_clients", {})
    with pytest.raises(UsageError, match=rf"Shardmill's folder, run: pip install '\.\[{extra}\]'"):
        shardmill.load(f"{scheme}://bkt/x")


def test_listing_folders_in_parallel_gives_the_same_inputs(folder, monkeypatch):
    names = ["top", *(f"{a}/{b}/{n}" for a in "ab" for b in "xy" for n in range(3))]
    for name in names:
        folder.write(name, b"x")
    flat = T.ReadBytes(folder.url).listing()
    monkeypatch.setattr(walk, "_MANY_OBJECTS", 4)
    monkeypatch.setattr(walk, "_WORTH_A_REQUEST", 1)
    monkeypatch.setattr(walk, "WIDTH", 4)
    assert T.ReadBytes(folder.url).listing() == flat
    assert [item.name for item in flat.inputs] == sorted(names)


def test_sidecars_beside_the_input_and_outside_it(folder):
    files = {"in/a.bin": b"a", "in/a.txt": b"near", "notes/a.txt": b"far", "in/b.bin": b"b"}
    for name, data in files.items():
        folder.write(name, data)
    sidecars = {"near": ".txt", "far": "notes/{stem}.txt"}
    (row,), _, _ = support.read_all(T.ReadBytes(f"{folder.url}/in", sidecars=sidecars))
    assert (row["source"], row["near"], row["far"]) == ("a.bin", "near", "far")


def test_a_table_in_a_bucket_leads_to_its_audio(folder):
    folder.write("train.tsv", b"path\tsentence\na.wav\there\nb.wav\tgone\n")
    folder.write("clips/a.wav", noise(50))
    listing = T.ReadUtterances(folder.locate("train.tsv")).listing()
    assert [(item.url, item.size) for item in listing.inputs] == [
        (folder.locate("clips/a.wav"), 50)
    ]
    assert "train.tsv:3 has no audio: b.wav is missing" in {e.reason for e in listing.unread}
