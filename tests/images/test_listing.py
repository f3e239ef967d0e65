import pytest
from hypothesis import given
from hypothesis import strategies as st

from colorfast.errors import InvalidInputError
from colorfast.images.datasets import open_dataset
from tests.images.support import listing, save


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nx/a.png,cat\nx/b.png,big dog\n",
        ",filepaths,labels\n0,x/a.png,cat\n1,x/b.png,big dog\n",
        "Unnamed: 0,id,breed\n0,a,cat\n1,b,big dog\n",
        "id,image_name,width,class\n1,x/a,9,cat\n2,x/b,9,big dog\n",
        "path,label,dataset\nx/a.png,cat,web\nx/b.png,big dog,camera\n",
        "Images, March\npath,label\nx/a.png,cat\nx/b.png,big dog\n",
        "path,label,split\nx/a.png,cat,train_1\nx/b.png,big dog,train_2\n",
        "x/a.png,cat\nx/b.png,big dog",
        "\ufeffLabel;File Name;note\r\ncat;x\\a.png;\r\n;;\r\nbig dog ; x\\b.png;1,5\r\n",
        'My images\n\n"path"\t"class"\n"x/a.png"\t"cat"\n"x/b.png"\t"big dog"\n',
    ],
)
def test_a_csv_as_people_save_it(tmp_path, text):
    save(tmp_path, "x/a.png", "x/b.png")
    (tmp_path / "list.csv").write_bytes(text.encode())
    dataset = open_dataset(tmp_path / "list.csv", "train")
    assert listing(dataset) == [("a.png", "cat"), ("b.png", "big dog")]
    assert all(item.exists() for item in dataset.items)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"path,label\na.png,\n", "line 2"),
        (b"path,label\na.png,cat, big\n", "line 2: the row has more cells"),
        (b"path,label,split\na.png,cat,0\n", "line 2: the split is '0'"),
        (b"path,label\nz.png,cat\n", "'z.png', which are not in its folder"),
        (b"one,two\n1,2\n", "header"),
        ("path,label".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_csv_says_why(tmp_path, data, message):
    (tmp_path / "list.csv").write_bytes(data)
    with pytest.raises(InvalidInputError, match=message):
        open_dataset(tmp_path / "list.csv", "train")


def opened(root, text, split="train", name="list.csv"):
    (root / name).write_text(text, encoding="utf-8")
    dataset = open_dataset(root / name, split)
    return [
        (str(file.relative_to(root)), dataset.class_names[label])
        for file, label in zip(dataset.files, dataset.labels, strict=True)
    ]


def test_labels_that_became_floats_are_whole_again(tmp_path):
    save(tmp_path, "a.png", "b.png")
    assert opened(tmp_path, "id,label\na,7.0\nb,0.5\n") == [("a.png", "7"), ("b.png", "0.5")]


@pytest.mark.parametrize("name", ["train.csv", "trainLabels.csv", "train_labels.csv"])
def test_images_are_found_in_the_folder_named_like_the_table(tmp_path, name):
    save(tmp_path, "train/1.png", "test/1.png")
    assert opened(tmp_path, "id,label\n1,cat\n", name=name) == [("train/1.png", "cat")]


@pytest.mark.parametrize(
    ("names", "words"), [("x/1.png y/1.png", "may be in x or y"), ("1.png 1.jpg", "1.jpg or 1.png")]
)
def test_a_name_that_fits_two_images_is_refused(tmp_path, names, words):
    save(tmp_path, *names.split())
    with pytest.raises(InvalidInputError, match=words):
        opened(tmp_path, "id,label\n1,cat\n")


@pytest.mark.parametrize(
    "text",
    [
        "path,label,split\ntrain/1.png,cat,Train\nval/1.png,dog,val\ntest/1.png,,test\n",
        "id,label,split\n1,cat,train\n1,dog,val\n",
        "class id,filepaths,labels,data set\n0,train/1.png,cat,train\n1,val/1.png,dog,valid\n",
        "path,breed,is_valid\ntrain/1.png,cat,False\nval/1.png,dog,True\n",
        "path,label\ntrain/1.png,cat\nval/1.png,dog\n",
    ],
)
def test_test_rows_are_not_trained_on(tmp_path, text):
    save(tmp_path, "train/1.png", "val/1.png", "test/1.png")
    assert opened(tmp_path, text) == [("train/1.png", "cat")]
    assert opened(tmp_path, text, "test") == [("val/1.png", "dog")]


@pytest.mark.parametrize(("stored", "listed"), [("e\u0301", "\xe9"), ("\xe9", "e\u0301")])
def test_accents_may_be_spelled_either_way(tmp_path, stored, listed):
    save(tmp_path, f"{stored}/{stored}.png")
    assert opened(tmp_path, f"path,label\n{listed}/{listed}.png,{listed}\n")[0][1] == "\xe9"
    assert open_dataset(tmp_path / "list.csv", "train").files[0].samefile(tmp_path / stored / f"{stored}.png")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.csv", "file_name,label\n00/a.png,0\n01/b.png,1\n"),
        ("metadata.jsonl", '{"file_name": "00/a.png", "label": 0}\n{"label": 1, "file_name": "01/b.png"}\n'),
    ],
)
def test_a_hugging_face_image_folder(tmp_path, name, text):
    save(tmp_path, "train/00/a.png", "train/01/b.png", "test/cat/c.png")
    (tmp_path / "train" / name).write_text(text)
    assert listing(open_dataset(tmp_path, "train")) == [("a.png", "0"), ("b.png", "1")]


def test_class_folders_count_where_the_metadata_has_no_labels(tmp_path):
    save(tmp_path, "cat/a.png", "dog/b.png")
    (tmp_path / "metadata.csv").write_text("file_name,caption\ncat/a.png,A cat\ndog/b.png,A dog\n")
    assert listing(open_dataset(tmp_path, "train")) == [("a.png", "cat"), ("b.png", "dog")]


def test_any_text_gives_a_listing_or_our_error(tmp_path):
    save(tmp_path, "x/a.png")
    pieces = st.sampled_from([*',;\t"\n\r/\\\0 .{}', "x/a.png", "a", "..", "train", "7.0", "a" * 300])

    @given(st.sampled_from(["", "path,label\n", "id;y;split\n"]), st.lists(pieces), st.sampled_from(["csv", "jsonl"]))
    def check(header, body, suffix):
        (table := tmp_path / f"list.{suffix}").write_text(header + "".join(body))
        try:
            dataset = open_dataset(table, "train")
        except InvalidInputError as error:
            assert table.name in str(error)
        else:
            assert any(file.is_file() for file in dataset.files) and all(dataset.class_names)

    check()
