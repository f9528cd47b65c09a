import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has a working directory and a cache of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LINFUSE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("LINFUSE_CACHE", raising=False)
    monkeypatch.delenv("LINFUSE_VECTOR_BITS", raising=False)
