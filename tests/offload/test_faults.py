"""Whatever happens to the artifact while it is in use, a run gives the right answer or an error."""

import os
import shutil
import threading
from pathlib import Path

import onrush
import pytest
from budgeted import BOUNDS, MIB, layers, matrix, saved

FEED = {"x0": matrix(99, 8)}
CHANGED = r"live\.rush: the artifact was changed or truncated while it was in use"


@pytest.fixture(scope="module")
def artifacts(tmp_path_factory):
    """Two that differ only in their weights, and the answer of the first."""
    folder = tmp_path_factory.mktemp("faults")
    models = [saved(layers(12, first), folder / f"{first}.onnx") for first in (0, 50)]
    ours, other = (onrush.compile(model, dim=BOUNDS, memory_budget="13MiB") for model in models)
    plain = onrush.InferenceSession(onrush.compile(models[0], folder / "plain.rush", dim=BOUNDS))
    return ours, other, plain.run(None, FEED)[0].tobytes()


@pytest.fixture
def live(artifacts, tmp_path):
    """A copy of the artifact, a check that runs it, and the other artifact."""
    path = Path(shutil.copy(artifacts[0], tmp_path / "live.rush"))
    session = onrush.InferenceSession(path)

    def check():
        assert session.run(None, FEED)[0].tobytes() == artifacts[2]

    return path, check, artifacts[1]


def truncate(path, other):
    os.truncate(path, 3 * MIB)


def copy_over(path, other):
    shutil.copyfile(other, path)


def overwrite(path, other):
    with path.open("r+b") as file:
        file.write(other.read_bytes())


def overwrite_and_keep_the_time(path, other):
    before = path.stat()
    overwrite(path, other)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace(path, other):
    os.replace(shutil.copy(other, path.with_name("new")), path)


def delete(path, other):
    path.unlink()


def evict(path):
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@pytest.mark.parametrize("has_run", [False, True])
@pytest.mark.parametrize("change", [truncate, copy_over, overwrite, overwrite_and_keep_the_time])
def test_a_change_in_place_is_an_error(live, change, has_run):
    path, check, other = live
    if has_run:
        check()
    change(path, other)
    for _ in range(2):
        with pytest.raises(onrush.Error, match=CHANGED):
            check()


@pytest.mark.parametrize("change", [replace, delete])
def test_a_replaced_artifact_goes_on_as_it_was(live, change):
    path, check, other = live
    check()
    change(path, other)
    check()


@pytest.mark.parametrize("is_cold", [False, True])
@pytest.mark.parametrize("change", [truncate, copy_over, overwrite, replace])
def test_a_change_during_a_run_never_gives_a_wrong_answer(live, change, is_cold):
    path, check, other = live
    check()
    if is_cold:
        evict(path)
    changer = threading.Timer(0.002, change, (path, other))
    changer.start()
    try:
        while changer.is_alive():
            check()
        check()
    except onrush.Error as error:
        assert "changed or truncated" in str(error) and change is not replace
    else:
        assert change is replace
    changer.join()


def test_a_read_error_is_reported_and_the_session_recovers(live):
    path, check, _ = live
    check()
    links = [link for link in Path("/proc/self/fd").iterdir() if link.exists() and link.samefile(path)]
    originals = {int(link.name): os.dup(int(link.name)) for link in links}
    # The same file, in a mode in which every read fails.
    with path.open("ab") as unreadable:
        for number in originals:
            os.dup2(unreadable.fileno(), number)
    with pytest.raises(OSError, match=r"live\.rush: Bad file descriptor"):
        check()
    for number, original in originals.items():
        os.dup2(original, number)
        os.close(original)
    check()


def test_weights_come_from_the_disk_as_from_the_cache_and_are_never_mapped(live):
    path, check, _ = live
    for _ in range(2):
        evict(path)
        # Past the cache, then into it, then from it.
        for _ in range(3):
            check()
    assert "live.rush" not in Path("/proc/self/maps").read_text()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_child_of_a_fork_starts_readers_of_its_own(live):
    path, check, _ = live
    evict(path)
    check()
    if (child := os.fork()) == 0:
        try:
            evict(path)
            check()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
