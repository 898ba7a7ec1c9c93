"""Minari stores images as JPEG by default. An agent's frames need the same artifacts, or a reward learns those."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from sb3_maxent.common.arrays import Batch, get_leaves, map_batch
from sb3_maxent.common.extras import require
from sb3_maxent.common.spaces import to_layout
from sb3_maxent.data.types import Trajectory

_MIN_SIDE = 32


def has_jpeg_images(observations: Batch) -> bool:
    """Whether Minari would encode any of `observations`."""
    return any(isinstance(array, np.ndarray) and _is_encodable(array) for array in get_leaves(observations))


def _is_encodable(images: np.ndarray) -> bool:
    """Minari's rule: grayscale or channels-last RGB, at least 32 pixels a side."""
    is_image = images.dtype == np.uint8 and images.ndim >= 3 and images.shape[3:] in ((), (3,))
    return is_image and min(images.shape[1:3]) >= _MIN_SIDE


def add_jpeg_artifacts(observations: Batch) -> Batch:
    """Encode and decode each image as Minari does. Images may be channels first, as SB3 transposes them."""
    if isinstance(observations, Mapping):
        return map_batch(add_jpeg_artifacts, observations)
    images = np.moveaxis(observations, 1, -1) if observations.shape[1:2] == (3,) else observations
    if not _is_encodable(images):
        return observations
    pillow, frames = require("PIL.Image", "data"), []
    for image in images:
        pillow.fromarray(image).save(encoded := io.BytesIO(), format="JPEG")
        frames.append(np.asarray(pillow.open(encoded)))
    return to_layout(np.stack(frames), observations.shape[1:])


def match_encodings(episodes: Sequence[Trajectory], demos: Sequence[Trajectory] | None = None) -> list[Trajectory]:
    """`episodes`, all with JPEG artifacts if any of `demos` (by default, any of `episodes`) has them."""
    is_jpeg = any(demo.jpeg_encoded for demo in demos or episodes)
    return [
        replace(episode, observations=add_jpeg_artifacts(episode.observations), jpeg_encoded=True)
        if is_jpeg and not episode.jpeg_encoded
        else episode
        for episode in episodes
    ]
