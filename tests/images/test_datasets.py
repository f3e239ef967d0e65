import gzip
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from colorfast.errors import InvalidInputError
from colorfast.images.datasets import open_dataset
from colorfast.images.loading import hold_out, load_pixels
from colorfast.images.preprocess import Preprocessing
from tests.images.support import listing, save


def test_class_folders_with_stray_and_unreadable_files(tmp_path, caplog):
    save(tmp_path, "cat/a.PNG", "cat/more/b.JPeG", "dog/c.jpg", "dog/._c.jpg", ".cache/d.png", "loose.png")
    (tmp_path / "cat/Thumbs.db").write_bytes(b"x")
    (tmp_path / "dog/broken.png").write_bytes(b"x")
    dataset = open_dataset(tmp_path, "train")
    assert listing(dataset) == [("a.PNG", "cat"), ("b.JPeG", "cat"), ("broken.png", "dog"), ("c.jpg", "dog")]
    loaded = load_pixels(dataset, Preprocessing(1, 4, 4))
    assert (loaded.pixels.shape, loaded.labels.tolist()) == ((3, 1, 4, 4), [0, 0, 1])
    assert "broken.png" in caplog.text
    assert "1 of 4 images" in caplog.text


def test_the_split_is_picked_by_name(tmp_path):
    save(tmp_path, "Train/cat/a.png", "val/cat/b.png")
    assert [listing(open_dataset(tmp_path, split)) for split in ("train", "test")] == [
        [("a.png", "cat")],
        [("b.png", "cat")],
    ]


def test_idx_files_packed_or_not(tmp_path):
    for part, count, pack, suffix in (("train", 3, gzip.compress, ".gz"), ("t10k", 2, bytes, "")):
        images = struct.pack(">4I", 0x803, count, 2, 2) + bytes(range(4 * count))
        (tmp_path / f"{part}-images-idx3-ubyte{suffix}").write_bytes(pack(images))
        (tmp_path / f"{part}-labels-idx1-ubyte{suffix}").write_bytes(
            pack(struct.pack(">2I", 0x801, count) + b"\7\3\7"[:count])
        )
    train = open_dataset(tmp_path, "train")
    assert (train.class_names, train.labels.tolist(), train.items[2].tolist()) == (
        ["3", "7"],
        [1, 0, 1],
        [[8, 9], [10, 11]],
    )
    assert len(open_dataset(tmp_path, "test")) == 2
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(images[:-1])
    with pytest.raises(InvalidInputError, match="not a whole IDX file"):
        open_dataset(tmp_path, "test")


@given(st.lists(st.integers(0, 4), min_size=1, max_size=60))
def test_holding_out_partitions_and_ignores_how_classes_are_numbered(values):
    labels = np.array(values)
    training, held = hold_out(labels)
    assert sorted([*training, *held]) == list(range(len(labels)))
    assert set(labels[training]) == set(values)
    assert set(labels[held]) == {value for value in values if values.count(value) > 1}
    np.testing.assert_array_equal(hold_out(100 - labels)[1], held)


def both_parts(path):
    return [[name for name, _ in listing(open_dataset(path, split))] for split in ("train", "test")]


@pytest.mark.parametrize(
    "names",
    [
        "train/cat/a.png valid/cat/b.png models/notes.txt",
        "train/cat/a.png valid/cat/b.png samples/c.png",
        "train/cat/a.png valid/cat/b.png test/c.png",
        "train/cat/a.png test/cat/b.png valid/cat/c.png",
        "seg_train/seg_train/cat/a.png seg_test/seg_test/cat/b.png seg_pred/seg_pred/c.png",
        "pets/training_set/cat/a.png pets/test_set/cat/b.png",
    ],
)
def test_parts_do_not_become_classes(tmp_path, names):
    save(tmp_path, *names.split())
    assert both_parts(tmp_path) == [["a.png"], ["b.png"]]
    assert open_dataset(tmp_path, "train").class_names == ["cat"]


@pytest.mark.parametrize("classes", [["car", "train"], ["invalid", "valid"], ["bullet_train", "test_tube"]])
def test_classes_do_not_become_parts(tmp_path, classes):
    save(tmp_path, *(f"{name}/a.png" for name in classes))
    assert open_dataset(tmp_path, "train").class_names == classes


@pytest.mark.parametrize(
    ("names", "given", "words"),
    [
        ("train/cat/a.png unsorted/b.png", "", "may be a class or a whole part"),
        ("train/a.png test/b.png train.csv", "", "if train.csv lists them, give that file"),
        ("data/train-00000.parquet", "", "train-00000.parquet is a Parquet file"),
        ("a.parquet", "a.parquet", "is a Parquet file"),
        ("a.tar.gz", "a.tar.gz", "is an archive; unpack it"),
        ("a.ZIP", "a.ZIP", "is an archive"),
        ("a.xlsx", "a.xlsx", "is a spreadsheet"),
        ("a.png", "a.png", "give its folder"),
    ],
)
def test_what_is_no_data_set_is_told_what_it_is(tmp_path, names, given, words):
    save(tmp_path, *names.split())
    with pytest.raises(InvalidInputError, match=words):
        open_dataset(tmp_path / given, "train")


def test_decomposed_folder_names_are_composed(tmp_path):
    save(tmp_path, "cafe\u0301/a.png")
    assert open_dataset(tmp_path, "train").class_names == ["caf\xe9"]


@pytest.mark.parametrize("given", ["", "train", "list.csv", "bare.txt"])
def test_images_need_no_labels_where_none_are_used(tmp_path, given):
    save(tmp_path, "train/a.png", "train/b.png", "test/c.png")
    (tmp_path / "list.csv").write_text("path\ntrain/a.png\ntrain/b.png\n")
    (tmp_path / "bare.txt").write_text("train/a.png\ntrain/b.png\n")
    assert listing(open_dataset(tmp_path / given, "train", need_labels=False)) == [("a.png", ""), ("b.png", "")]
    with pytest.raises(InvalidInputError):
        open_dataset(tmp_path / given, "train")


def test_the_native_size_is_that_of_the_first_readable_image(tmp_path):
    save(tmp_path, "cat/b.png")
    (tmp_path / "cat/a.png").write_bytes(b"x")
    assert open_dataset(tmp_path, "train").native_preprocessing().shape == (3, 9, 14)
