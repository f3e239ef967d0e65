import pytest

from tests.operations.rig import IMAGES


@pytest.fixture(scope="session")
def answers(classifier):
    """What the library says of each of `IMAGES`."""
    return [answer.to_dict() for answer in classifier.classify_many(IMAGES)]
