"""torch writes checksums into a .pt file, and loads it without comparing them."""

import pytest
import torch

from polycorpus.builders.corpus.file import File
from polycorpus.builders.latents.tensor_files import read_sample
from polycorpus.errors import BadRecord


def test_a_flipped_bit_in_a_tensor_is_refused(tmp_path):
    torch.save({"a": torch.full([999], 7, dtype=torch.uint8)}, path := tmp_path / "a.pt")
    file = File(path.name, str(path), path.stat().st_size, "", str(path))
    assert read_sample(file)["a"].sum() == 7 * 999
    path.write_bytes(path.read_bytes().replace(b"\7" * 999, b"\7" * 998 + b"\6"))
    with pytest.raises(BadRecord, match="a.pt: unreadable tensor file.*CRC"):
        read_sample(file)
