"""Where the tests find files that are not their own."""

from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
SAMPLES = CHECKOUT.parent / "shared" / "samples"  # Other people's files, kept outside for their licences.

needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="the samples are not part of this repository")
