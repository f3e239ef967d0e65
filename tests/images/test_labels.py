import pytest

from colorfast.errors import BuildError
from colorfast.images.labels import match_classes, read_labels


@pytest.mark.parametrize(
    "text",
    [
        "cat\nbig dog\n",
        "\ufeff cat \r\n\r\nbig dog\r\n\r\n",
        "0 cat\n1 big dog",
        "id,name\n1,big dog\n0,cat\n",
        '["cat", "big dog"]',
        '{"1": "big dog", "0": "cat"}',
        '{"big dog": 1, "cat": 0}',
        '{"id2label": {"0": "cat", "1": "big dog"}}',
    ],
)
def test_labels_as_people_keep_them(tmp_path, text):
    (tmp_path / "labels").write_bytes(text.encode())
    assert read_labels(tmp_path / "labels", 2) == {0: "cat", 1: "big dog"}


def test_a_name_may_start_with_a_number(tmp_path):
    (tmp_path / "labels").write_text("20 km/h\n30 km/h\n")
    assert read_labels(tmp_path / "labels", 2) == {0: "20 km/h", 1: "30 km/h"}


@pytest.mark.parametrize("text", ["cat\n", "a\nb\nc\n", "", "[1, 2", '{"5": "cat"}', "1 cat\n2 dog\n"])
def test_labels_that_do_not_fit_the_model_are_refused(tmp_path, text):
    (tmp_path / "labels").write_text(text)
    with pytest.raises(BuildError):
        read_labels(tmp_path / "labels", 2)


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
