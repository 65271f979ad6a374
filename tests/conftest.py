import os

from hypothesis import HealthCheck, settings

os.environ["TF2TORCH_CHECK_GRAPHS"] = "1"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
