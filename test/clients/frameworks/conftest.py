import pytest


@pytest.fixture(autouse=True, scope="session")
def library_cache(tmp_path_factory):
    """The tests neither read nor fill the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STREW_LIBRARY_CACHE", str(tmp_path_factory.mktemp("libraries")))
        yield
