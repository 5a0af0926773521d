"""`OverlayFile` behaves like a real file, and never modifies its base."""

import tempfile
from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from triqs_mldmft.util.overlay import OverlayFile

#: Offsets and lengths, many of them next to a page boundary.
SIZES = st.builds(lambda n, shift: max(0, n * 2**15 + shift), st.integers(0, 5), st.integers(-2, 2))
OPERATIONS = st.tuples(st.sampled_from(["read", "write", "truncate"]), SIZES, SIZES)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(SIZES, st.lists(OPERATIONS, max_size=8))
def test_overlay_agrees_with_a_real_file(base_size, operations):
    generator = np.random.default_rng(0)
    original = generator.bytes(base_size)
    with tempfile.TemporaryDirectory() as directory:
        base, reference, saved = (Path(directory, name) for name in ("base", "real", "saved"))
        base.write_bytes(original)
        reference.write_bytes(original)
        saved.touch()
        with OverlayFile(base) as overlay, reference.open("r+b", buffering=0) as file:
            for name, offset, length in operations:
                argument = generator.bytes(length) if name == "write" else length
                assert overlay.seek(offset) == file.seek(offset)
                assert getattr(overlay, name)(argument) == getattr(file, name)(argument)
            overlay.save_as(saved)
        assert saved.read_bytes() == reference.read_bytes()
        assert base.read_bytes() == original
