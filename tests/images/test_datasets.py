import gzip
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from colorfast.errors import InvalidInputError
from colorfast.images.datasets import open_dataset
from colorfast.images.loading import hold_out, load_pixels
from colorfast.images.preprocess import Preprocessing


def save(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (5 + len(name), 9), "white").save(root / name, "JPEG" if "jp" in name.lower() else "PNG")


def listing(dataset):
    return sorted(
        (item.name, dataset.class_names[label]) for item, label in zip(dataset.items, dataset.labels, strict=True)
    )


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


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nx/a.png,cat\nx/b.png,big dog\n",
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
    [(b"path,label\na.png,\n", "line 2"), (b"one,two\n1,2\n", "header"), ("path,label".encode("utf-16"), "UTF-8")],
)
def test_a_bad_csv_says_why(tmp_path, data, message):
    (tmp_path / "list.csv").write_bytes(data)
    with pytest.raises(InvalidInputError, match=message):
        open_dataset(tmp_path / "list.csv", "train")


@given(st.lists(st.integers(0, 4), min_size=1, max_size=60))
def test_holding_out_partitions_and_ignores_how_classes_are_numbered(values):
    labels = np.array(values)
    training, held = hold_out(labels)
    assert sorted([*training, *held]) == list(range(len(labels)))
    assert set(labels[training]) == set(values)
    assert set(labels[held]) == {value for value in values if values.count(value) > 1}
    np.testing.assert_array_equal(hold_out(100 - labels)[1], held)
