import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from colorfast.errors import BuildError, ColorfastError
from colorfast.images.labels import read_labels


@pytest.mark.parametrize(
    "text",
    [
        "cat\nbig dog\n",
        "\ufeff cat \r\n\r\nbig dog\r\n\r\n",
        "0 cat\n1 big dog",
        "id,name\n1,big dog\n0,cat\n",
        "ClassId,SignName\n0,cat\n1,big dog\n",
        "ClassId,SignName,note\n0,cat,checked\n1,big dog,new\n",
        "0,cat,100\n1,big dog,101\n",
        ",0\n0,cat\n1,big dog\n",
        "cat\t0.0\nbig dog\t1.0\n",
        "My classes\n\ncount;label;name;colour\n9;1;big dog;red\n8;0;cat;blue\n",
        "name,colour\ncat,blue\nbig dog,red\n",
        "label\ncat\nbig dog\n",
        "id name\n0 cat\n1 big dog\n",
        "0: 'cat',\n1: 'big dog',\n",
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


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("0 fingers\n1 finger\n2 fingers", ["0 fingers", "1 finger", "2 fingers"]),
        ("1 star\n2 stars", ["1 star", "2 stars"]),
        ("0,tench, Tinca tinca\n1,goldfish", ["tench, Tinca tinca", "goldfish"]),
        ("tench, Tinca tinca\ngoldfish, Carassius", ["tench, Tinca tinca", "goldfish, Carassius"]),
        ("0,n01440764,tench\n1,n01443537,goldfish", ["n01440764 tench", "n01443537 goldfish"]),
        ("0,20\n1,30", ["20", "30"]),
        ("[20, 30]", ["20", "30"]),
        ("label\nbottle", ["label", "bottle"]),
        ("cafe\u0301\nthe\u0301", ["caf\xe9", "th\xe9"]),
    ],
)
def test_a_name_keeps_all_that_belongs_to_it(tmp_path, text, names):
    (tmp_path / "labels").write_bytes(text.encode())
    assert read_labels(tmp_path / "labels", len(names)) == dict(enumerate(names))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("0,cat,Katze\n1,dog,Hund\n", "line 1: the name may be 'cat' or 'Katze'"),
        ("0,cat,100\n1,dog\n", "the name may be 'cat' or '100'"),
        ("1 finger\n2 fingers\n", "may be an output's or a part of the name"),
        ("0,cat\n0,dog\n", "output 0 both 'cat' and 'dog'"),
        (",cat,100\n1,dog,101\n", "line 1: the name may be"),
        ("0,cat\n1,\n", "line 2: the name is missing"),
        ("0,cat\nl,dog\n2,owl\n", "line 2: this row does not start with a number"),
    ],
)
def test_an_ambiguity_is_named_with_its_file(tmp_path, text, words):
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(BuildError, match=f"labels.csv.*{words}"):
        read_labels(tmp_path / "labels.csv", 3)


def test_any_table_of_names_is_read_back(tmp_path):
    name = st.from_regex(r"[0-9]{0,2} ?[a-z\xe9][a-z0-9 ,/:-]{0,6}[a-z]", fullmatch=True).map(str.strip)

    @given(st.lists(name, min_size=2, max_size=6), st.sampled_from(",;\t"), st.booleans(), st.booleans())
    def check(names, delimiter, with_header, with_counts):
        rows = [["id", "title", "count"]] * with_header + [[*row, 50] for row in enumerate(names)]
        csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(row[: 2 + with_counts] for row in rows)
        (tmp_path / "labels").write_bytes(text.getvalue().encode())
        assert read_labels(tmp_path / "labels", len(names)) == dict(enumerate(names))

    check()


def test_any_text_gives_names_or_our_error(tmp_path):
    @given(st.lists(st.sampled_from([*',;\t"\n\n\n :[]{}#012-', "cat", "name", "id", "1.0"])), st.integers(1, 3))
    def check(pieces, outputs):
        (tmp_path / "labels").write_text("".join(pieces))
        try:
            assert set(read_labels(tmp_path / "labels", outputs)) <= set(range(outputs))
        except ColorfastError as error:
            assert "labels" in str(error)

    check()
