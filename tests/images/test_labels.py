import pytest

from colorfast.errors import BuildError
from colorfast.images.labels import match_classes


def test_classes_match_by_name_synonym_wordnet_id_or_number():
    labels = ["n01440764 tench, Tinca tinca", "Golf ball", "T-shirt/top"]
    assert match_classes(["golf_ball", "n01440764", "tinca tinca", "t-shirt_top"], labels) == [1, 0, 0, 2]
    assert match_classes(["0", "2"], labels) == [0, 2]
    assert match_classes(["1", "2"], ["2", "1", "0"]) == [1, 0]


def test_a_mismatch_shows_both_sides():
    with pytest.raises(BuildError, match=r"(?s)data's: 'dgo'.*model's: 'cat', 'dog'"):
        match_classes(["cat", "dgo"], ["cat", "dog"])
    with pytest.raises(BuildError, match=r"matches the outputs \[0, 1\]"):
        match_classes(["crane"], ["crane, bird", "crane, machine"])


@pytest.mark.parametrize(
    ("stored", "found"), [("Cafe\u0301", "Caf\xe9"), ("Cafe\u0301", "caf\xe9"), ("Caf\xe9", "Cafe\u0301"), ("7.0", "7")]
)
def test_names_that_an_earlier_release_stored_still_match(stored, found):
    assert match_classes([found], ["other", stored]) == [1]
