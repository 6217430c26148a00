"""Downloads, through the vision builder, from a server on loopback."""

import threading
import time
from types import SimpleNamespace

import pytest

from polycorpus import report
from support.vision import encoded, picture, record, web_server, write_records

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")
JPEG = encoded(picture(), "JPEG")
FINE = (200, JPEG)


@pytest.fixture
def waits(monkeypatch):
    slept = []
    monkeypatch.setattr("polycorpus.retry.time", SimpleNamespace(sleep=slept.append))
    return slept


@pytest.fixture
def fetch(load, tmp_path, waits):
    """Loads a manifest that names a.jpg, and has a row without images so that the load never fails."""
    write_records(tmp_path / "data", [record("a.jpg"), record(None, "Hi")])
    return lambda address, **options: report(
        load("vision", tmp_path / "data", image_base_url=address, cache_dir=str(tmp_path / "cache"), **options)
    )


def test_downloads_run_side_by_side_once_and_keep_their_bytes(load, tmp_path):
    together = threading.Barrier(8, timeout=20)
    names = [f"sub folder/{number} #é.jpg" for number in range(8)]
    write_records(tmp_path, [record(name) for name in names * 2] + [record("filtered.jpg", answer="x" * 99)])
    with web_server(lambda path, before: (together.wait(), FINE)[1]) as (address, asked):
        for seed in (1, 2):
            rows = load("vision", tmp_path, image_base_url=f"{address}/img/?key=secret", max_characters=50, seed=seed)
    assert sorted(asked) == [f"/img/sub%20folder/{number}%20%23%C3%A9.jpg?key=secret" for number in range(8)]
    assert [cell[0]["bytes"] for cell in rows["train"].data["images"].to_pylist()] == [JPEG] * 16
    assert "secret" not in rows["train"].info.description + str(list(rows["train"]["source"]))


@pytest.mark.parametrize(
    ("failure", "expected"),
    [
        ((503, b""), [0.5, 1.0]),
        ((429, b"", {"Retry-After": "7"}), [7, 7]),
        ((429, b"", {"Retry-After": "soon"}), [0.5, 1.0]),
        ((200, JPEG[:100], {"Content-Length": len(JPEG)}), [0.5, 1.0]),
    ],
)
def test_passing_failures_are_retried_with_back_off(fetch, waits, failure, expected):
    with web_server(lambda path, before: failure if before < 2 else FINE) as (address, asked):
        assert fetch(address).kept == 2
    assert (len(asked), waits) == (3, expected)


def test_a_passing_failure_leaves_nothing_and_is_tried_at_the_next_load(fetch, tmp_path):
    cut = (200, JPEG[:100], {"Content-Length": len(JPEG)})
    with web_server(lambda path, before: cut if before < 2 else FINE) as (address, asked):
        assert fetch(address, retry_attempts=2).reasons == {"download failed": 1}
        assert list((tmp_path / "cache/polycorpus/downloads").iterdir()) == []
        assert [fetch(address, retry_attempts=2).kept for _ in range(2)] == [2, 2]
    assert len(asked) == 3


def test_a_long_retry_after_is_not_waited_for(fetch, waits):
    with web_server(lambda path, before: (429, b"", {"Retry-After": "3600"})) as (address, asked):
        assert "3600 s" in fetch(address).skipped[0].detail
    assert (len(asked), waits) == (1, [])


def test_a_slow_server_times_out(fetch):
    with web_server(lambda path, before: (time.sleep(1), FINE)[1]) as (address, _):
        assert "Timeout" in fetch(address, download_timeout=0.05, retry_attempts=1).skipped[0].detail


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        ((404, b""), "download refused"),
        ((200, b"<html>"), "broken image"),
        ((200, b"", {"Content-Length": 2**32}), "file too large"),
    ],
)
def test_lasting_failures_are_asked_once(fetch, response, reason):
    with web_server(lambda path, before: response) as (address, asked):
        assert [fetch(address).reasons for _ in range(2)] == [{reason: 1}] * 2
    assert len(asked) == 1


def test_only_what_the_user_allows_is_fetched(load, tmp_path):
    with web_server(lambda path, before: FINE) as (address, asked):
        names = ["../up.jpg", f"{address}/img/../up.jpg", f"{address}/other/a.jpg", f"{address}/img/a.jpg"]
        write_records(tmp_path, [record(name) for name in names])
        assert report(load("vision", tmp_path, image_base_url=f"{address}/img")).kept == 1
        assert asked == ["/img/a.jpg"]
        assert report(load("vision", tmp_path, allow_urls=True)).kept == 3


@pytest.mark.parametrize("content", [b"", JPEG[:-50], JPEG[:-50] + bytes(50)], ids=["emptied", "cut", "altered"])
def test_a_damaged_download_is_fetched_again(load, tmp_path, content):
    write_records(tmp_path / "data", [record("a.jpg")])
    with web_server(lambda path, before: FINE) as (address, asked):
        options = {"image_base_url": address, "cache_dir": str(tmp_path / "cache")}
        load("vision", tmp_path / "data", **options)
        min((tmp_path / "cache/polycorpus/downloads").iterdir()).write_bytes(content)
        rows = load("vision", tmp_path / "data", download_mode="force_redownload", **options)["train"]
    assert (rows.data["images"].to_pylist()[0][0]["bytes"], len(asked)) == (JPEG, 2)
