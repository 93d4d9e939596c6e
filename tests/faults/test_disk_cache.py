"""Machine code on disk. Whatever happens to the folder, the right code comes back."""

import multiprocessing
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from children import (
    deaths_during,
    files_limited_to,
    in_a_child,
    obey_file_modes,
    started,
    status_of,
)

import stitchwork as sw
from stitchwork.storage import disk_cache
from stitchwork.storage.disk_cache import cached_code


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("STITCHWORK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def compile_and_check(number=1):
    """This writes machine code and a plan."""
    x = sw.Graph().placeholder((3,))
    (y,) = sw.compile([x], [x * x + number], device="cpu")(np.float32([1, 2, 3]))
    assert y.tolist() == [1 + number, 4 + number, 9 + number]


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


def test_trimming_spares_the_files_of_others(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "SHARD_BYTES", 100)
    monkeypatch.setattr(disk_cache, "_SHARDS", 1)
    (notes := folder / "code/00/notes").parent.mkdir(parents=True)
    notes.write_bytes(bytes(1000))
    cached_code("a", "cc", lambda: b"code")
    assert notes in entries(folder) and len(entries(folder)) == 2


def test_what_stands_in_place_of_a_shard_is_skipped(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "_SHARDS", 1)
    cached_code("a", "cc", lambda: b"code")
    (folder / "code/01").symlink_to("01")
    (folder / "code/02").symlink_to("nowhere")
    (folder / "code/03").write_text("notes")
    assert len(disk_cache.clear()) == 1
    assert entries(folder) == [folder / "code/03"]


def test_no_files_name_is_interned(folder, monkeypatch):
    """Python 3.12 would keep it for good."""
    interned = []
    with monkeypatch.context() as patch:
        patch.setattr(sys, "intern", lambda text: interned.append(text) or text)
        assert [cached_code("a", "cc", lambda: b"code") for _ in range(2)] == [b"code"] * 2
    (entry,) = entries(folder)
    assert not [text for text in interned if entry.name in text]


def test_a_kill_at_any_moment_of_a_write(folder):
    compile_and_check()
    shutil.rmtree(folder)
    for _ in deaths_during(compile_and_check):
        compile_and_check()
        disk_cache.clear()
        assert not entries(folder)
        shutil.rmtree(folder)


def test_damage_to_every_file_is_mended(folder):
    compile_and_check()
    for damage in (lambda b: b[:-9], lambda b: bytes(len(b)), lambda b: b[:40] + b[41:] + b"?"):
        damaged = {entry: damage(entry.read_bytes()) for entry in entries(folder)}
        for entry, content in damaged.items():
            entry.write_bytes(content)
        compile_and_check()
        assert sum(entry.read_bytes() != content for entry, content in damaged.items()) == 2


@pytest.mark.parametrize("mode", [0o500, 0o000], ids=["read-only", "unreadable"])
def test_a_folder_without_permissions(folder, mode):
    compile_and_check()
    before, paths = entries(folder), [folder, *folder.rglob("*")]

    def child():
        obey_file_modes()
        compile_and_check(), compile_and_check(2)

    for path in reversed(paths):
        path.chmod(mode)
    status = in_a_child(child)
    for path in paths:
        path.chmod(0o700)
    assert (status, entries(folder)) == (0, before)


def test_a_full_disk(folder):
    def child():
        with files_limited_to(100):
            compile_and_check()

    assert (in_a_child(child), entries(folder)) == (0, [])


def test_two_processes_fill_and_trim_one_folder_while_it_is_cleared(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "SHARD_BYTES", 8000)
    monkeypatch.setattr(disk_cache, "_SHARDS", 1)
    both = multiprocessing.get_context("fork").Barrier(2)

    def child():
        for number in range(12):
            both.wait(60)
            compile_and_check(number % 4)

    with started(child) as first, started(child) as second:
        while first.is_alive():
            disk_cache.clear()
            first.join(0.05)
        assert [status_of(first), status_of(second)] == [0, 0]
    assert sum(disk_cache.cached_files().values()) <= 8000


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
