import pytest

from apportion.subjects import base
from tests.studies.shop import WordModel


@pytest.fixture(autouse=True, scope="module")
def word_model():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(base, "load", lambda declaration: WordModel())
        yield
