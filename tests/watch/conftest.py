import pytest

from tests.watch.production import Production


@pytest.fixture
def production(tmp_path):
    made = Production(tmp_path / "runs.db")
    yield made
    made.connection.close()
