import io
import json
import shutil
from contextlib import contextmanager
from functools import partial
from itertools import islice

import numpy as np
import pytest

import shardmill
import transforms as T
from shardmill import UsageError
from shardmill.formats import Format, tfrecord
from shardmill.storage import Folder
from shardmill.views import Sequences
from tests.shardmill.numbered import build_numbered, example, flat, offsets
from tests.support import ROOT, build

COUNT = 301
VARIANTS = {"tfrecord": {}, "gzip": {"compression": "gzip"}, "parquet": {"format": "parquet"}}


@pytest.fixture(scope="module")
def outs(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tfrecord, "_FLUSH_BYTES", 4000)
        return {
            name: build_numbered(tmp_path_factory.mktemp(name), COUNT, shard_size=120, **write)
            for name, write in VARIANTS.items()
        }


@pytest.fixture(params=VARIANTS)
def out(request, outs):
    return outs[request.param]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(Format, "block_bytes", 2000)


@pytest.fixture
def reads(monkeypatch):
    """The size of each read from a shard."""
    sizes = []

    class Counted(io.FileIO):
        def read(self, size=-1):
            sizes.append(len(data := super().read(size)))
            return data

        def readinto(self, buffer):
            sizes.append(size := super().readinto(buffer))
            return size

    @contextmanager
    def counted(self, name):
        with Counted(self.locate(name)) as file:
            yield file

    monkeypatch.setattr(Folder, "open", counted)
    return sizes


def check(found, names=None):
    expected = example(int(found["offset"]))
    assert set(found) == {*(expected if names is None else names), "source", "offset"}
    for name in found.keys() & expected.keys():
        np.testing.assert_array_equal(found[name], expected[name], strict=True)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("bucket_by", [None, "ramp"])
def test_ranks_get_each_example_once_and_resume_anywhere(out, shuffle, bucket_by):
    def make(rank):
        options = {"shuffle": shuffle, "bucket_by": bucket_by, "buffer_bytes": 20_000}
        return shardmill.load(out).batches(15, rank=rank, world_size=2, **options)

    first, second = make(0), make(1)
    first.set_epoch(3)
    second.set_epoch(3)
    assert sorted(flat(offsets(first) + offsets(second))) == list(range(COUNT))
    whole = offsets(second)
    assert len(whole) == len(offsets(first)) == len(first) == 11
    for batch in second:
        check({name: values[-1] for name, values in batch.items()})
    for done in (0, 1, 5, 10, 11):
        list(islice(first, done))
        resumed = make(1)
        resumed.load_state_dict(json.loads(json.dumps(first.state_dict())))
        resumed.set_epoch(3)
        assert offsets(resumed) == whole[done:]
    assert offsets(resumed) == whole


def test_the_seed_and_the_epoch_decide_the_order(outs):
    def order(seed, epoch):
        batches = shardmill.load(outs["tfrecord"]).batches(64, shuffle=True, seed=seed)
        batches.set_epoch(epoch)
        return tuple(flat(offsets(batches)))

    assert len({order(0, 0), order(0, 0), order(1, 0), order(0, 1), tuple(range(COUNT))}) == 4


@pytest.mark.parametrize("shuffle", [False, True])
def test_resuming_does_not_read_what_came_before(outs, reads, monkeypatch, shuffle):
    monkeypatch.setattr(tfrecord, "_GAP_BYTES", 0)
    batches = shardmill.load(outs["tfrecord"]).batches(10, shuffle=shuffle, buffer_bytes=20_000)
    reads.clear()
    list(batches)
    whole = sum(reads)
    batches.load_state_dict(batches.state_dict() | {"batch": 28})
    reads.clear()
    assert len(flat(offsets(batches))) == 21
    assert 0 < sum(reads) < whole / 8


def test_a_state_of_other_batches_is_refused(outs, tmp_path):
    dataset = shardmill.load(outs["tfrecord"])
    state = dataset.batches(8).state_dict()
    moved = shutil.copytree(outs["tfrecord"], tmp_path / "moved")
    shardmill.load(moved).batches(8).load_state_dict(state)
    for other, given, message in [
        (dataset.batches(9), state, "batch_size was 8 and is 9"),
        (dataset.batches(8, seed=1, world_size=2), state, "seed .*; world_size"),
        (shardmill.load(outs["gzip"]).batches(8), state, "dataset was"),
        (dataset.batches(8), state | {"batch": 39}, "an epoch has 38"),
        (dataset.batches(8), {}, "state_dict"),
    ]:
        with pytest.raises(UsageError, match=message):
            other.load_state_dict(given)


@pytest.mark.parametrize("pad", [True, 8])
def test_padding_keeps_the_values_and_gives_their_sizes(outs, pad):
    for batch in shardmill.load(outs["tfrecord"]).batches(50, shuffle=True, pad=pad):
        assert batch["ramp"].shape[1] % pad == 0
        assert 0 <= batch["ramp"].shape[1] - batch["ramp_length"].max() < pad
        for row, n in enumerate(batch["offset"].tolist()):
            ramp, grid = example(n)["ramp"], example(n)["grid"]
            assert batch["ramp_length"][row] == len(ramp)
            assert np.trim_zeros(batch["ramp"][row], "b").tolist() == ramp.tolist()
            assert tuple(batch["grid_shape"][row]) == grid.shape
            assert batch["grid"][row].sum() == grid.sum()
            assert (batch["grid"][row, : len(grid), : grid.shape[1]] == n).all()


def test_buckets_save_padding_and_come_in_no_order(outs):
    dataset = shardmill.load(outs["tfrecord"])
    plain, bucketed = (
        [b["ramp"].shape[1] for b in dataset.batches(10, shuffle=True, pad=True, bucket_by=by)]
        for by in (None, "ramp")
    )
    assert sum(bucketed) < 0.65 * sum(plain)
    assert bucketed != sorted(bucketed)


@pytest.mark.parametrize("names", [["grid"], ["text", "wide"], []])
def test_only_some_columns(out, names):
    dataset = shardmill.load(out, columns=[*names, "source"])
    assert list(dataset.schema) == names
    for found in (dataset[200], next(iter(dataset))):
        check(found, names)
    for shuffle in (False, True):
        (batch,) = dataset.batches(COUNT, shuffle=shuffle)
        check({name: values[7] for name, values in batch.items()}, names)


def test_parquet_reads_only_those_columns_and_a_row_group_once(tmp_path, reads):
    step = T.MapColumns(lambda c: {**c, "first": c["chunk"][:, 0]}, version="1")
    out = build(T.ReadRandom(500), [step], tmp_path, workers=1, format="parquet")
    reads.clear()
    list(shardmill.load(out, columns="first").batches(64))
    assert sum(reads) < 100_000
    dataset = shardmill.load(out)
    list(dataset.batches(8, shuffle=True))
    assert [dataset[n]["offset"] for n in (400, 3, 250)] == [400, 3, 250]
    assert 1_500_000 < sum(reads) < 2_500_000


@pytest.mark.parametrize("indexed", [True, False])
def test_many_examples_at_once(out, tmp_path, indexed):
    copy = shutil.copytree(out, tmp_path / "copy")
    if not indexed:
        shutil.rmtree(copy / ".shardmill")
    dataset = shardmill.load(copy)
    for positions in np.random.default_rng(0).integers(-COUNT, COUNT, (3, 30)):
        found = dataset.__getitems__([*positions, positions[0]])
        assert [e["offset"] for e in found] == [*positions % COUNT, positions[0] % COUNT]
        for one in found:
            check(one)
    assert dataset.__getitems__([]) == []


def test_indexing_a_tfrecord_reads_one_record(outs, reads):
    check(shardmill.load(outs["tfrecord"])[230])
    assert len(reads) == 1 and reads[0] < 500


def test_damage_among_scattered_records_names_the_record(outs, tmp_path):
    copy = shutil.copytree(outs["tfrecord"], tmp_path / "copy")
    shard = min((copy / "data").iterdir())
    data = bytearray(shard.read_bytes())
    data[-10] ^= 1
    shard.write_bytes(data)
    with pytest.raises(shardmill.DatasetError, match=f"{shard.name}.*record 119 has a wrong"):
        shardmill.load(copy).__getitems__([3, 50, 119, 200])


@pytest.mark.parametrize(
    "wrong",
    [{"batch_size": 0}, {"rank": 1}, {"seed": 0.5}, {"bucket_by": "wide"}, {"pad": "yes"}],
)
def test_wrong_arguments_are_named(outs, wrong):
    with pytest.raises(UsageError, match=next(iter(wrong))):
        shardmill.load(outs["tfrecord"]).batches(**{"batch_size": 4, **wrong})


def test_an_unknown_column_is_named(outs):
    with pytest.raises(UsageError, match=r"no column 'rump'.*ramp"):
        shardmill.load(outs["tfrecord"], columns=["rump"])


def in_epoch(make, epoch):
    batches = make()
    batches.set_epoch(epoch)
    return offsets(batches)


def test_each_pass_is_the_next_epoch_until_the_caller_chooses(outs):
    make = partial(shardmill.load(outs["tfrecord"]).batches, 50, shuffle=True)
    batches = make()
    iter(batches)  # takes nothing, so it is no pass
    assert [offsets(batches), offsets(batches)] == [in_epoch(make, 0), in_epoch(make, 1)]
    assert offsets(islice(batches, 1)) == in_epoch(make, 2)[:1]
    assert offsets(batches) == in_epoch(make, 3)
    batches.set_epoch(1)
    assert offsets(batches) == offsets(batches) == in_epoch(make, 1)


def test_a_look_at_one_batch_on_one_rank_keeps_the_ranks_together(outs):
    dataset = shardmill.load(outs["tfrecord"])
    first, second = (dataset.batches(20, shuffle=True, rank=r, world_size=2) for r in (0, 1))
    next(iter(first))
    for _ in range(2):
        assert sorted(flat(offsets(first) + offsets(second))) == list(range(COUNT))


def test_a_loaded_state_holds_until_a_batch_is_taken_and_then_epochs_go_on(outs):
    make = partial(shardmill.load(outs["tfrecord"]).batches, 50, shuffle=True)
    saving, resumed = make(), make()
    list(saving)
    resumed.load_state_dict(saving.state_dict())
    assert resumed.epoch == 1 and offsets(resumed) == in_epoch(make, 1)
    list(islice(saving, 4))
    resumed.load_state_dict(saving.state_dict())
    for _ in range(2):
        iter(resumed)
    assert resumed.state_dict() == saving.state_dict()
    assert [offsets(resumed), offsets(resumed)] == [in_epoch(make, 1)[4:], in_epoch(make, 2)]


def test_a_state_of_the_first_release_resumes_only_where_the_order_is_the_same():
    dataset = shardmill.load(ROOT / "tests/shardmill/datasets/v1/tfrecord")
    state = {
        "epoch": 2,
        "batch": 1,
        "settings": {
            "order": 1,
            "dataset": "8238661777b13272",
            "columns": ["chunk", "half", "text", "ramp", "grid"],
            "normalize": [],
            "view": None,
            "batch_size": 2,
            "shuffle": True,
            "seed": 0,
            "world_size": 1,
            "drop_remainder": False,
            "pad": 0,
            "bucket_by": None,
            "buffer_bytes": 134217728,
        },
    }
    batches = dataset.batches(2, shuffle=True)
    batches.load_state_dict(state)
    assert offsets(batches) == [[4, 8], [12]]
    state = state | {"settings": state["settings"] | {"buffer_bytes": 400}}
    with pytest.raises(UsageError, match="the order was another"):
        dataset.batches(2, shuffle=True, buffer_bytes=400).load_state_dict(state)


@pytest.mark.parametrize("shuffle", [False, True])
def test_batches_by_total_length(out, shuffle):
    def make():
        options = {"shuffle": shuffle, "pad": 4, "bucket_by": "ramp", "buffer_bytes": 40_000}
        return shardmill.load(out).batches(max_batch_length=100, **options)

    batches, resumed = make(), make()
    count, found = len(batches), list(batches)
    assert len(found) == count and sorted(flat(offsets(found))) == list(range(COUNT))
    sizes = [batch["ramp"].size for batch in found]
    assert max(sizes) <= 100 and np.mean(sizes) > 80
    for batch in found:
        assert batch["ramp_length"].tolist() == (batch["offset"] * 7 % 23).tolist()
    resumed.load_state_dict(batches.state_dict() | {"batch": 17})
    assert offsets(resumed) == offsets(found)[17:]


def test_what_max_batch_length_cannot_do_is_refused(outs):
    for columns, options, message in [
        ("ramp", {"max_batch_length": 21}, "alone takes 22"),
        (None, {"max_batch_length": 99}, "bucket_by.*: ramp$"),
        ("wide", {"max_batch_length": 99}, "use batch_size"),
        ("ramp", {"max_batch_length": 99, "batch_size": 2}, "either"),
    ]:
        with pytest.raises(UsageError, match=message):
            shardmill.load(outs["tfrecord"], columns=columns).batches(**options)


def test_a_transform_depends_on_seed_epoch_and_example_alone(outs):
    dataset = shardmill.load(outs["tfrecord"], columns="big")

    def numbers(size, epoch=0, **options):
        batches = dataset.batches(size, transform=lambda e, r: (e["offset"], r.random()), **options)
        batches.set_epoch(epoch)
        return {n: x for batch in batches for n, x in zip(*batch, strict=True)}

    first = numbers(7)
    assert len(set(first.values())) == COUNT
    assert numbers(64, shuffle=True) == first
    assert numbers(7, rank=1, world_size=2).items() < first.items()
    for other in (numbers(7, epoch=1), numbers(7, seed=1)):
        assert not other.items() & first.items()


def test_a_transform_may_add_and_reshape_columns(outs):
    def change(found, rng):
        return found | {"ids": list(range(found["offset"] % 3)), "wide": found["wide"][:5]}

    dataset = shardmill.load(outs["tfrecord"])
    first, *_, last = dataset.batches(4, transform=change, pad=True, pad_value={"ids": -1})
    assert first["ids"].tolist() == [[-1, -1], [0, -1], [0, 1], [-1, -1]]
    assert (first["ids"].dtype, first["ids_length"].tolist()) == (np.int64, [0, 1, 2, 0])
    assert first["wide"].shape == (4, 5) and last.keys() == first.keys()
    plain = next(iter(dataset.batches(4, pad=True)))
    for name in plain.keys() - {"wide"}:
        np.testing.assert_array_equal(first[name], plain[name], strict=True)
    with pytest.raises(UsageError, match="returned None"):
        list(dataset.batches(4, transform=lambda e, rng: None))


def test_pad_value(outs):
    dataset = shardmill.load(outs["tfrecord"])
    for value, ramp, grid in [(7, 7, 7), ({"grid": -100}, 0, -100)]:
        batch = next(iter(dataset.batches(4, pad=True, pad_value=value)))
        assert set(batch["ramp"][0]) == {ramp} and set(batch["grid"][0].flat) == {grid}
    for value, message in [(-1, "not fit 'ramp'"), ({"wide": 1}, "not 'wide'"), ("x", "a number")]:
        with pytest.raises(UsageError, match=message):
            dataset.batches(4, pad=True, pad_value=value)
    with pytest.raises(UsageError, match="without pad"):
        dataset.batches(4, pad_value=1)


@pytest.mark.parametrize("scale", ["db", "power"])
def test_a_spectrogram_is_padded_with_what_silence_gives(tmp_path, scale):
    def sounds(columns):
        return {"waveform": [np.full(800 + 800 * n, n, np.float32) for n in columns["offset"]]}

    steps = [T.MapColumns(sounds, version="1"), T.ComputeSpectrogram(n_mels=8, scale=scale)]
    out = build(T.ReadRandom(2), steps, tmp_path, workers=1)
    for normalize in (False, True):
        dataset = shardmill.load(out, normalize=normalize)
        (batch,), (sequences,) = (
            dataset.batches(2, pad=True),
            Sequences(dataset, "spectrogram").batches(2),
        )
        for silent in (batch["spectrogram"][0], sequences.batch[1]):
            np.testing.assert_allclose(silent[-1], dataset[0]["spectrogram"][0], 1e-6)


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_dataset_that_is_replaced_while_it_is_read_says_so(outs, tmp_path, shuffle):
    out = shutil.copytree(outs["tfrecord"], tmp_path / "out")
    dataset = shardmill.load(out)
    passes = [iter(dataset), iter(dataset.batches(9, shuffle=shuffle, buffer_bytes=20_000))]
    list(map(next, passes))
    shutil.rmtree(out)
    shutil.copytree(outs["gzip"], out)
    for read in [*(partial(list, one) for one in passes), lambda: dataset[200]]:
        with pytest.raises(shardmill.DatasetError, match="was replaced"):
            read()


@pytest.mark.parametrize("num_shards", [1, 3])
@pytest.mark.parametrize(
    "write", [{"format": "parquet"}, {"format": "pkl"}, {"compression": "gzip"}], ids=str
)
def test_a_shuffle_reads_each_group_once_and_mixes_many(tmp_path, reads, write, num_shards):
    out = build(T.ReadRandom(2000), [], tmp_path, workers=1, num_shards=num_shards, **write)
    batches = shardmill.load(out).batches(100, shuffle=True, buffer_bytes=2_200_000)
    reads.clear()
    found = list(batches)
    assert 2000 * 2048 <= sum(reads) < 1.2 * 2000 * 2048
    assert all(len({n // 500 for n in batch}) == 4 for batch in offsets(found))
    chunks = np.stack([example["chunk"] for example in shardmill.load(out)])
    assert sorted(flat(offsets(found))) == list(range(2000))
    assert all((batch["chunk"] == chunks[batch["offset"]]).all() for batch in found)
