import subprocess
import sys

import av
import numpy as np
import pytest

from polycorpus.errors import BadRecord
from polycorpus.media.video import read_video
from support.video import numbers_of, write_video

FORMATS = [("mp4", "libx264"), ("mkv", "libx264"), ("webm", "libvpx"), ("avi", "mpeg4"), ("flv", "flv")]


@pytest.mark.parametrize(("suffix", "codec"), [*FORMATS, ("avi", "libx264"), ("ts", "libx264")])
def test_chosen_frames_are_those_of_a_plain_decoding(tmp_path, suffix, codec):
    path = write_video(tmp_path / f"a.{suffix}", codec=codec)
    with av.open(str(path)) as container:
        every = np.stack([frame.to_ndarray(format="rgb24", threads=1) for frame in container.decode(video=0)])
    draw = np.random.default_rng(0)
    for cell in (path, {"bytes": path.read_bytes(), "path": None}):
        video = read_video(cell)
        assert (video.size, video.count, video.fps, video.duration) == ((64, 48), 30, 10, 3)
        for numbers in (video.spread(4), video.spread(45), *np.sort(draw.integers(0, 30, (5, 3))).tolist()):
            assert np.array_equal(video.frames(numbers), every[numbers])
    assert numbers_of(video.frames(video.spread(4))) == [0, 10, 19, 29]


def test_a_varying_rate_is_sampled_by_time(tmp_path):
    video = read_video(write_video(tmp_path / "a.mp4", 11, ticks=[*range(10), 100]))
    assert video.fps == 1
    assert numbers_of(video.frames([2, 5, 10])) == [9, 9, 10]
    assert numbers_of(video.frames([0])) == [0]


def test_a_turned_video_is_upright(tmp_path):
    video = read_video(write_video(tmp_path / "a.mp4", 2, rotation=90))
    (frame,) = video.frames([0])
    assert video.size == (48, 64)
    assert frame[:24, :16].min() > 240 and frame[40:].max() < 16  # counterclockwise: the white corner is now top left


@pytest.mark.parametrize(("suffix", "codec"), FORMATS)
def test_a_cut_off_file_is_refused(tmp_path, suffix, codec):
    options = {"movflags": "faststart"} if suffix == "mp4" else {}
    path = write_video(tmp_path / f"a.{suffix}", 200, codec=codec, **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(BadRecord, match=f"a.{suffix}: truncated video"):
        read_video(path)


def test_what_is_no_video_is_named(tmp_path):
    write_video(tmp_path / "a.mp4")
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    cells = {"missing file": tmp_path / "b.mp4", "unreadable video": tmp_path / "list.mp4", "missing video": ["1.jpg"]}
    for reason, cell in (*cells.items(), ("unreadable video", b"")):
        with pytest.raises(BadRecord, match=reason):
            read_video(cell)


FORKING = """
import sys
from torch.utils.data import DataLoader
from polycorpus.media.video import read_video

def first(paths):
    return int(read_video(paths[0]).frames([3]).sum())

here = [first([path]) for path in sys.argv[1:]]
loader = DataLoader(sys.argv[1:], num_workers=1, collate_fn=first, timeout=20, multiprocessing_context="fork")
assert list(loader) == here
"""


@pytest.mark.slow
def test_a_forked_worker_decodes_after_its_parent_has(tmp_path):
    paths = write_video(tmp_path / "a.mp4", 5, (640, 480)), write_video(tmp_path / "b.mp4", 5, (320, 240))
    result = subprocess.run([sys.executable, "-c", FORKING, *paths], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
