import pytest
from hypothesis import HealthCheck, Phase, settings

import lanewise as lw

# An example may compile a kernel, so none has a deadline, and failures are not shrunk.
settings.register_profile(
    "seeded",
    phases=[Phase.explicit, Phase.generate],
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def restore_thread_count():
    before = lw.get_num_threads()
    yield
    lw.set_num_threads(before)
