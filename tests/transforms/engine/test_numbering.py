"""Which class gets which number."""

import pytest

import shardmill
import transforms as T
from shardmill import UsageError
from tests.support import build_text, write_files
from transforms.engine.numbering import KnownLabels, label_warnings


@pytest.mark.parametrize(
    ("known", "found", "expected"),
    [
        ({}, {"10": -1, "9": -1, "-1": -1, "cat": -1, "": -1}, "-1 9 10 cat"),
        ({"others": ["b", "a"]}, {"c": -1}, "a b c"),
        ({"ordered": ["z", "y"], "others": ["a"]}, {}, "z y a"),
        ({}, {"real": 0, "fake": 1}, "real fake"),
        ({}, {"fake": 2}, "0 1 fake"),
        ({}, {"fake": 1, "real": -1}, "real fake"),
        ({}, {"real": 0, "fake": 0}, "fake real"),
        ({"fixed": ["dog", "gone"]}, {"ant": 0, "dog": 1}, "dog gone ant"),
    ],
)
def test_the_order_of_names(known, found, expected):
    assert KnownLabels(**known).number(found.items()) == tuple(expected.split())


def test_labels_fix_the_order_and_must_be_complete(tmp_path):
    corpus = write_files(tmp_path / "in", {"cat/1": 16, "dog/1": 16})

    def numbers(labels, **write):
        step = T.JoinLabels("folder")
        out = build_text(corpus, tmp_path / "out", step, labels=labels, workers=1, **write)
        return {example["label_name"]: example["label"] for example in shardmill.load(out)}

    with pytest.raises(UsageError, match="--labels lacks 'cat'"):
        numbers("dog,ant")
    assert numbers("dog, ant,cat") == numbers(None) == {"dog": 0, "cat": 2}
    with pytest.raises(UsageError, match="its classes are dog, ant, cat"):
        numbers(["cat", "dog"], update=True)
    with pytest.raises(UsageError, match="--labels needs labelled examples"):
        build_text(corpus, tmp_path / "plain", labels="cat,dog")


def test_classes_that_differ_only_in_case_are_named():
    counts = {("cat", -1): 2, ("Cat", -1): 1, ("dog", -1): 4}
    assert label_warnings(counts, ["Cat", "cat", "dog"]) == {
        "examples of classes that differ only in case, such as Cat and cat": 3
    }
