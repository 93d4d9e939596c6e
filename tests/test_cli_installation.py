"""`stitchwork doctor` and `stitchwork cache`."""

import re
import tomllib
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from command_line import call, document, printed, rows

import stitchwork as sw
from stitchwork.backends.cuda import requirements
from stitchwork.cli.commands import doctor
from stitchwork.storage import disk_cache


def test_doctor_finds_the_device(compiled_device):
    report = document("doctor")
    found = next(x for x in report["devices"] if x["name"].startswith(compiled_device))
    assert found["hardware"] and found["problem"] is None
    assert {"name": "numpy", "extra": None, "version": np.__version__} in report["libraries"]


def test_doctor_says_what_to_install(monkeypatch):
    def run_without_a_gpu(*arguments, device, run=sw.run):
        if device != "cpu":
            requirements.require_gpu(0)
        return run(*arguments, device=device)

    def load_driver():
        raise OSError("no such library")

    monkeypatch.setattr(requirements, "load_driver", load_driver)
    monkeypatch.setattr(sw, "run", run_without_a_gpu)
    monkeypatch.setattr(metadata, "distributions", lambda name: [])
    monkeypatch.setenv("STITCHWORK_DEVICE", "tpu")
    text = printed("doctor")
    assert re.search(r"^cpu +works .*\ncuda:0 +unusable", text, re.MULTILINE)
    assert re.search(r"^onnx +missing", text, re.MULTILINE)
    for advice in ("nvidia.com/drivers", '"stitchwork[onnx]"', '"stitchwork[cuda]"', "'tpu'"):
        assert advice in text


def test_doctor_lists_every_gpu_even_if_it_is_unusable(monkeypatch):
    driver = SimpleNamespace(
        cuInit=lambda flags: 0,
        cuDeviceGetCount=lambda count: setattr(count._obj, "value", 2),
        cuDeviceGet=lambda gpu, ordinal: setattr(gpu._obj, "value", 10 + ordinal),
        cuDeviceGetName=lambda name, size, gpu: setattr(name, "value", b"GPU %d" % gpu.value),
    )
    monkeypatch.setattr(requirements, "load_driver", lambda: driver)
    monkeypatch.setenv("STITCHWORK_DEVICE", "cpu")
    _, *gpus = document("doctor")["devices"]
    assert {x["name"]: x["hardware"] for x in gpus} == {"cuda:0": "GPU 10", "cuda:1": "GPU 11"}


def test_doctor_fails_if_the_cpu_does(monkeypatch):
    monkeypatch.setattr(sw, "tanh", sw.sin)
    status, out, err = call("doctor")
    assert (status, err) == (1, "stitchwork: error: cpu gives wrong results\n")
    assert re.search("cpu +unusable", out)


def test_doctor_knows_the_libraries_of_the_extras():
    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text("utf-8"))
    for extra in ("onnx", "cuda", "distributed", "distributed-cuda"):
        required = project["project"]["optional-dependencies"][extra]
        names = [re.match(r"[\w-]+", x)[0] for x in required]
        assert list(doctor.LIBRARIES[extra]) == [name for name in names if name != "stitchwork"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("STITCHWORK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def files_in(folder):
    return {path for path in folder.rglob("*") if path.is_file()}


def test_an_absent_cache(folder):
    report = document("cache")
    assert report == {"folder": str(folder), "files": 0, "bytes": 0, "limit_bytes": 512 << 20}
    assert printed("cache", "clear") == f"Deleted 0 files (0 B) from {folder}\n"
    assert not folder.exists()


def test_the_cache_counts_and_clears_only_its_own_files(folder, monkeypatch):
    disk_cache.cached_code("a", "cc", lambda: bytes(1000))
    with monkeypatch.context() as killed:  # So that its draft stays.
        killed.setattr(disk_cache.os, "replace", lambda draft, path: None)
        killed.setattr(disk_cache.os, "unlink", lambda draft: None)
        disk_cache.cached_code("b", "cc", lambda: bytes(2000))
    ours = files_in(folder)
    nbytes = sum(path.stat().st_size for path in ours)
    foreign = {folder / "notes.txt", folder / "code/main.py", min(ours).with_name("notes.txt")}
    for path in foreign:
        path.write_text("mine")

    assert ["Files", "2"] in rows("cache") and document("cache")["bytes"] == nbytes
    report = document("cache", "clear")
    assert report == {"folder": str(folder), "deleted_files": 2, "deleted_bytes": nbytes}
    assert files_in(folder) == foreign
