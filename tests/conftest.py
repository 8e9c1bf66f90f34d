import gc
import os
from pathlib import Path

from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    stateful_step_count=20,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure():
    """Collect garbage less often, here and in every Python that a test starts."""
    gc.set_threshold(50_000)
    folders = [os.environ.get("PYTHONPATH"), str(Path(__file__).with_name("startup"))]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))


def pytest_collection_finish():
    """Spare the garbage collector the modules and the tests, which live until the end."""
    gc.collect()
    gc.freeze()
