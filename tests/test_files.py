import errno
import os

import pytest

from compilebench.system import files


@pytest.fixture(params=[1, 3 * files.FLUSHES_AT_ONCE + 1])
def texts(request):
    return {f"{number}.json": f"é\r\n{number}" for number in range(request.param)}


def test_no_file_is_named_until_each_is_whole_on_the_disk(tmp_path, monkeypatch, texts):
    flushed = []

    def fsync(descriptor):
        assert not list(tmp_path.glob("*.json"))
        flushed.append(os.pread(descriptor, 100, 0).decode())

    monkeypatch.setattr(os, "fsync", fsync)
    files.write_each_atomically(tmp_path, texts)
    assert sorted(flushed) == sorted(texts.values())
    assert {file.name: file.read_bytes().decode() for file in tmp_path.iterdir()} == texts


def test_a_failed_flush_leaves_the_folder_as_it_was(tmp_path, monkeypatch, texts):
    def fsync(_):
        raise OSError(errno.ENOSPC, "full")

    (tmp_path / "0.json").write_text("old")
    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match=r"full: .*/0\.json'"):
        files.write_each_atomically(tmp_path, texts)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"0.json": "old"}
