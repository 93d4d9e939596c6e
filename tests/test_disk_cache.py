"""Machine code on disk. Whatever happens to the folder, the right code comes back."""

import os
import shutil
import subprocess
import sys

import pytest

from stitchwork.storage import disk_cache
from stitchwork.storage.disk_cache import cached_code


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("STITCHWORK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def test_the_key_is_the_source_and_the_toolchain(folder):
    assert cached_code("a", "cc 1", lambda: b"first") == b"first"
    assert cached_code("a", "cc 1", lambda: b"unwanted") == b"first"
    assert cached_code("b", "cc 1", lambda: b"second") == b"second"
    assert cached_code("a", "cc 2", lambda: b"third") == b"third"


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"?"])
def test_a_damaged_entry_is_rebuilt(folder, damage):
    cached_code("a", "cc", lambda: b"code")
    (entry,) = entries(folder)
    entry.write_bytes(damage(entry.read_bytes()))
    assert cached_code("a", "cc", lambda: b"rebuilt") == b"rebuilt"
    assert cached_code("a", "cc", lambda: b"unwanted") == b"rebuilt"


def test_an_entry_under_another_key_is_not_used(folder):
    cached_code("a", "cc", lambda: b"a")
    cached_code("b", "cc", lambda: b"b")
    shutil.copyfile(*entries(folder))
    assert [cached_code(source, "cc", source.encode) for source in "ab"] == [b"a", b"b"]


def test_a_deleted_or_unwritable_folder(folder):
    cached_code("a", "cc", lambda: b"code")
    shutil.rmtree(folder)
    folder.write_text("a file where the folder should be")
    assert cached_code("a", "cc", lambda: b"rebuilt") == b"rebuilt"


def test_old_entries_are_trimmed(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "SHARD_BYTES", 2500)
    monkeypatch.setattr(disk_cache, "_SHARDS", 1)
    for number in range(6):
        for entry in entries(folder):
            os.utime(entry, (0, entry.stat().st_mtime - 60))
        cached_code(str(number), "cc", lambda: bytes(1000))
    assert len(entries(folder)) == 2
    assert [len(cached_code(source, "cc", bytes)) for source in "543"] == [1000, 1000, 0]


def test_another_process_compiles_nothing_new(folder, compiled_device):
    program = f"""
import stitchwork as sw
x = sw.Graph().placeholder((9, 9))
y = sw.sum(sw.softmax(sw.relu(x @ x + x.T)))
print(round(float(sw.run({{x: [[1] * 9] * 9}}, [y], device={compiled_device!r})[0])))
"""

    def files_after_a_run():
        assert subprocess.check_output([sys.executable, "-c", program], text=True) == "9\n"
        return {entry: entry.stat().st_ino for entry in entries(folder)}

    first = files_after_a_run()
    assert first and files_after_a_run() == first
