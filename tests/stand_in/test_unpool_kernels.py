"""The cases of a real GPU, on the stand-in."""

import pytest

from tests.gpu.test_unpool import *  # noqa: F403

pytestmark = pytest.mark.slow
