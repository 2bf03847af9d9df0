"""The CPU set-up, the choice of a backend, and the kernels' cache."""

import json
import math
import os
import shutil
import subprocess
import sys
import tempfile

import pytest

from multihead.core import machine
from multihead.core.errors import MultiheadWarning
from multihead.engine.fused import build
from multihead.engine.fused.kernels import rows
from multihead.engine.selection import choose_backend

linux = pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc, and the Linux wheel's libraries.")
PROBE = """
import ctypes, json, logging, os, pathlib, signal, warnings
from concurrent.futures import ThreadPoolExecutor
import numpy
{first}
caught = []
signal.signal(signal.SIGTERM, lambda *_: caught.append(1))
def state():
    return dict(os.environ), logging.root.level, list(logging.root.handlers), list(warnings.filters)
before = state()
from multihead.engine import paddle, setup
os.kill(os.getpid(), signal.SIGTERM)
mkl = pathlib.Path(paddle.__file__).parent / "libs" / "libmklml_intel.so"
count = ctypes.CDLL(str(mkl)).MKL_Get_Max_Threads if mkl.exists() else setup.threads
found = dict(untouched=state() == before, caught=caught, left=os.environ.get("OMP_NUM_THREADS"))
print(json.dumps(setup.report() | found | dict(mkl=ThreadPoolExecutor().submit(count).result())))
"""


def probe(first="", **variables):
    ours = ("OMP_", "MKL_", "KMP_", "MALLOC_", "MULTIHEAD_", "CUSTOM_DEVICE")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ours)} | variables
    done = subprocess.run([sys.executable, "-c", PROBE.format(first=first)], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


@pytest.mark.slow
@linux
def test_importing_uses_every_core_in_every_thread_and_leaves_the_host_alone():
    found, printed = probe()
    assert found["threads"] == found["mkl"] == machine.cores()
    assert (found["untouched"], found["caught"], printed) == (True, [1], "")


@pytest.mark.slow
@linux
def test_the_ranks_on_a_machine_divide_its_cores():
    found, _ = probe(PADDLE_LOCAL_SIZE="2")
    assert (found["mkl"], found["threads_from"]) == (max(1, machine.cores() // 2), "cores available")


@pytest.mark.slow
@linux
def test_paddle_imported_after_multihead_does_not_take_the_threads_away():
    found, printed = probe("import multihead, paddle")
    assert found["threads"] == found["mkl"] == machine.cores()
    assert found["left"] is None and "MultiheadWarning" not in printed


@pytest.mark.slow
@linux
@pytest.mark.skipif(machine.cores() < 2, reason="One thread leaves no core idle.")
@pytest.mark.parametrize(
    ("first", "variables", "remedy"),
    [
        ("import paddle", {}, "Import multihead before paddle"),
        ("", {"OMP_NUM_THREADS": "1", "PADDLE_LOG_DIR": "log"}, f"OMP_NUM_THREADS={machine.cores()} for the launcher"),
    ],
)
def test_a_single_thread_that_paddle_may_have_chosen_gets_one_warning_with_the_remedy(first, variables, remedy):
    found, printed = probe(first, **variables)
    assert found["threads"] == found["mkl"] == 1
    assert printed.count("MultiheadWarning") == 1 and remedy in printed


@pytest.mark.slow
@linux
@pytest.mark.parametrize("variable", ["OMP_NUM_THREADS", "MKL_NUM_THREADS"])
def test_a_single_thread_that_the_user_chose_gets_no_warning(variable):
    found, printed = probe("import paddle", **{variable: "1"})
    assert (found["mkl"], found["threads_from"]) == (1, variable) and "MultiheadWarning" not in printed


@pytest.mark.slow
@linux
def test_what_the_user_set_stands():
    first = "os.environ['OMP_NUM_THREADS'] = '1'; import paddle"
    found, _ = probe(first, KMP_BLOCKTIME="7", MALLOC_TRIM_THRESHOLD_="9999")
    assert (found["mkl"], found["left"], found["kmp_blocktime"], found["allocator"]) == (1, "1", None, None)


@pytest.mark.slow
@linux
def test_the_tuning_can_be_switched_off():
    found, _ = probe(MULTIHEAD_CPU_SETUP="0")
    assert (found["tuned"], found["mkl"], found["mkl_cpu_type"], found["allocator"]) == (False, 1, None, None)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, math.inf),
        ({"cpu.max": "max 100000"}, math.inf),
        ({"cpu.max": "250000 100000"}, 2.5),
        ({"pod/cpu.max": "300000 100000", "pod/box/cpu.max": "800000 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 0.5),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, math.inf),
    ],
)
def test_the_tightest_container_quota_counts(tmp_path, files, expected):
    for name, text in {"member": "0::/pod/box\n", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert machine.quota(tmp_path, tmp_path / "member") == expected


def test_the_fused_backend_is_the_default_and_the_reference_says_why_it_was_chosen(monkeypatch):
    monkeypatch.delenv("MULTIHEAD_FUSED", raising=False)
    assert (choose_backend().name, choose_backend(fused=False).name) == ("fused", "reference")
    monkeypatch.setenv("MULTIHEAD_FUSED", "0")
    assert choose_backend().name == "reference"
    assert "MULTIHEAD_FUSED" in choose_backend().reason


def test_without_numba_the_reference_runs_with_a_warning(monkeypatch):
    monkeypatch.delenv("MULTIHEAD_FUSED", raising=False)
    for name in [name for name in sys.modules if name.startswith("multihead.engine.fused")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setattr("multihead.engine.fused", None)
    monkeypatch.setitem(sys.modules, "numba", None)
    with pytest.warns(MultiheadWarning, match="slower reference path"):
        backend = choose_backend()
    assert backend.name == "reference"
    assert "numba" in backend.reason


@pytest.fixture
def install(tmp_path, monkeypatch):
    """One that cannot be written, by a user whose cache and temporary folder are under `tmp_path`."""
    install = tmp_path / "install"
    shutil.copytree(build._HERE / "kernels", install / "kernels")
    (install / "__pycache__").write_text("A file is in the way even of root.")
    monkeypatch.setattr(build, "_HERE", install)
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return install


@pytest.fixture
def load(capsys):
    """Loads one kernel, and gives what that said."""

    def load():
        assert build.load([rows.times]).get_function_address("multihead_times")
        printed = capsys.readouterr()
        assert not printed.out
        return printed.err

    return load


def test_an_install_that_cannot_be_written_compiles_once_into_the_users_cache(install, load, tmp_path):
    assert ("Compiling" in load(), load()) == (True, "")
    (cached,) = (tmp_path / "cache" / "multihead").iterdir()
    cached.write_bytes(cached.read_bytes()[:-9])
    assert ("Compiling" in load(), load()) == (True, "")
    (install / "kernels" / "vectors.py").write_text("# A helper has changed.")
    assert "Compiling" in load()


@linux
@pytest.mark.parametrize("home", ["read-only", "missing"])
def test_without_a_home_to_write_in_the_kernels_are_kept_in_a_private_temporary_folder(
    home, install, load, tmp_path, monkeypatch
):
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("HOME", str(install / "__pycache__"))
    if home == "missing":
        monkeypatch.delenv("HOME")
        monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert ("Compiling" in load(), load()) == (True, "")
    (folder,) = tmp_path.glob("multihead-kernels-*")
    folder.chmod(0o777)
    said = load()
    assert "Compiling" in said
    assert "NUMBA_CACHE_DIR" in said
