import pytest

pytest.importorskip("daqp")
pytest.importorskip("flint")
