import os
import subprocess
import sys
import tempfile

import pytest

from rmo_dask.runtime.errors import SetupError
from rmo_dask.sources.arrays import ARRAYS, GENOMES
from rmo_dask.sources.pinned import (
    GENOME_INFO,
    PAIR_LISTS,
    Download,
    cache_folder,
    cached,
    fetch_pinned,
)

HELLO = Download("lab/data", "abc", "lists/hello.txt", "ce013625030ba8dba906f756967f9e9ca394464a")
PATH = "/pinned/lab/data/abc/lists/hello.txt"


@pytest.fixture(autouse=True)
def cache(archives, tmp_path, monkeypatch):
    monkeypatch.setenv("RMO_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_the_checksums_are_those_of_the_real_files(data, archives):
    annotations = [ARRAYS[0].download(genome) for genome in GENOMES]
    for download in (*PAIR_LISTS.values(), *GENOME_INFO.values(), *annotations):
        assert fetch_pinned(download) == data / "downloads" / download.path
    assert not archives.requests


def test_a_file_is_downloaded_once(archives):
    archives.files[PATH] = b"hello\n"
    assert fetch_pinned(HELLO).read_bytes() == fetch_pinned(HELLO).read_bytes() == b"hello\n"
    assert len(archives.requests) == 1


def test_other_contents_are_refused_and_not_kept(archives, cache):
    archives.files[PATH] = b"jello\n"
    with pytest.raises(SetupError, match="damaged"):
        fetch_pinned(HELLO)
    assert not [path for path in cache.rglob("*") if path.is_file()]


def test_a_failed_download_is_not_tried_again_at_once(archives):
    for _ in range(3):
        with pytest.raises(SetupError, match="answered 404"):
            fetch_pinned(HELLO)
    assert len(archives.requests) == 1


def test_a_damaged_copy_is_replaced(archives):
    archives.files[PATH] = b"hello\n"
    fetch_pinned(HELLO).write_bytes(b"hel")
    assert fetch_pinned(HELLO).read_bytes() == b"hello\n"


def test_the_error_says_which_file_to_put_where_and_that_works(cache):
    with pytest.raises(SetupError) as raised:
        fetch_pinned(HELLO)
    assert f"Download {HELLO.url} and save it as {cache / HELLO.path}" in str(raised.value)
    (cache / HELLO.path).write_bytes(b"hello\n")
    assert fetch_pinned(HELLO) == cache / HELLO.path


def test_a_cache_that_cannot_be_made_gives_way_to_a_private_folder(tmp_path, monkeypatch):
    (tmp_path / "home").touch()
    monkeypatch.setenv("RMO_CACHE_DIR", str(tmp_path / "home" / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert cached("made.txt", lambda path: path.write_text("x")).read_text() == "x"
    assert cache_folder() == tmp_path / f"rmo-dask-{os.getuid()}"
    assert cache_folder().stat().st_mode & 0o077 == 0


def test_a_failed_conversion_leaves_nothing_to_be_found_later():
    def fail(path):
        path.write_text("half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("made.txt", fail)
    assert cached("made.txt", lambda path: path.write_text("whole")).read_text() == "whole"


def test_racing_processes_each_find_a_whole_file():
    script = (
        "import time\nfrom rmo_dask.sources.pinned import cached\n"
        "def write(path):\n"
        "    with path.open('w', buffering=1) as file:\n"
        "        for _ in range(10): print('x', file=file); time.sleep(0.03)\n"
        "print(len(cached('raced', write).read_text()))"
    )
    racers = [
        subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) for _ in "123"
    ]
    assert [racer.communicate()[0].strip() for racer in racers] == [b"20"] * 3
