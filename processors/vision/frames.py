"""Which frames of a video a model gets."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from transformers import BaseVideoProcessor, BatchFeature
from transformers.video_utils import VideoMetadata

from polycorpus.media.video import Video

MAX_FRAMES = 32


class FrameSampler:
    """Picks frames evenly from the first to the last: `fps` a second, but no more than `max_frames`."""

    def __init__(self, video_processor: BaseVideoProcessor, fps: float | None, max_frames: int | None) -> None:
        self.video_processor = video_processor
        self.max_frames = max_frames or MAX_FRAMES
        self.fps = fps or getattr(video_processor, "fps", None) or 2
        self._step = getattr(video_processor, "temporal_patch_size", None) or 1  # frames that become one patch

    def numbers(self, video: Video) -> list[int]:
        """Return the numbers of the frames to take. They make a whole number of temporal patches."""
        count = self.max_frames
        if self._takes_any_count:
            count = min(count, round(video.duration * self.fps), video.count)
        patches = max(count // self._step, 1)
        return video.spread(patches * self._step)

    def arguments(self, rows: Sequence[Sequence[Video]]) -> dict[str, Any]:
        """Return the video arguments of the model's processor, which writes the frames' times into the prompt."""
        metadata = [
            VideoMetadata(video.count, video.fps, *video.size, video.duration, frames_indices=self.numbers(video))
            for row in rows
            for video in row
        ]
        videos = [[video.frames(self.numbers(video)) for video in row] for row in rows]
        return {"videos": videos, "videos_kwargs": {"video_metadata": metadata, "do_sample_frames": False}}

    def tiles(self, video: Video) -> np.ndarray:
        """Return normalised floats `[frames, 3, H, W]`, for SmolVLM, which takes a frame as it does a tile."""
        return self._pixels([video.frames(self.numbers(video))])["pixel_values"][0].numpy()

    def _pixels(self, videos: list[np.ndarray]) -> BatchFeature:
        return self.video_processor(videos, do_sample_frames=False, return_tensors="pt")

    @cached_property
    def _takes_any_count(self) -> bool:
        """Whether a batch's videos may differ in length. Some processors stack them."""
        try:
            self._pixels([np.zeros((count * self._step, 64, 64, 3), np.uint8) for count in (1, 2)])
        except (ValueError, RuntimeError):
            return False
        return True
