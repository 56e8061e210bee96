import shutil

import pytest

from beam_jobs.report.outcomes import read_outcomes
from shardmill.manifest import read_manifest
from shardmill.storage import Folder
from tests.support import ROOT

DATASETS = ROOT / "tests" / "shardmill" / "datasets"


def gap(path):
    folder = Folder(str(path))
    return read_outcomes(folder, read_manifest(folder)).gap


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_an_intact_ledger_is_not_called_damaged(version):
    assert gap(DATASETS / version / "tfrecord") == ""


def test_an_edited_ledger_is(tmp_path):
    out = shutil.copytree(DATASETS / "v2" / "tfrecord", tmp_path / "out")
    [ledger] = out.glob(".shardmill/ledger-*")
    ledger.write_bytes(ledger.read_bytes().replace(b"train", b"other"))
    assert "wrong checksum" in gap(out)
