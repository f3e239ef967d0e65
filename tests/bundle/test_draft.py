import json
import shutil

import pytest

from colorfast.bundle.draft import Draft
from colorfast.bundle.storage import MANIFEST, open_bundle
from colorfast.errors import InvalidInputError
from tests.bundle.support import Spec, write

STAMP = "inputs-" + "0" * 64


def test_a_draft_resumes_only_with_the_same_inputs_and_leaves_the_earlier_bundle_whole(tmp_path):
    earlier = write(tmp_path / "model")
    (Draft(earlier.path, {"run": 1}).scratch / "checkpoint").touch()
    assert (Draft(earlier.path, {"run": 1}).scratch / "checkpoint").exists()
    assert not (Draft(earlier.path, {"run": 2}).scratch / "checkpoint").exists()
    assert open_bundle(earlier.path) == earlier
    assert write(earlier.path, b"new").digest != earlier.digest
    assert [entry.name for entry in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize("folder", ["model", "model.partial"])
@pytest.mark.parametrize("after_a_build", [False, True])
def test_the_users_own_files_are_never_replaced(tmp_path, folder, after_a_build):
    if after_a_build:
        write(tmp_path / "model")
    (tmp_path / folder).mkdir(exist_ok=True)
    (notes := tmp_path / folder / "notes.txt").write_text("mine")
    with pytest.raises(InvalidInputError, match="--out"):
        write(tmp_path / "model")
    assert notes.read_text() == "mine"


def test_a_manifest_of_the_users_own_does_not_make_a_bundle(tmp_path):
    (tmp_path / "data/cats").mkdir(parents=True)
    (tmp_path / "data" / MANIFEST).write_text(json.dumps({"files": ["cats"]}))
    with pytest.raises(InvalidInputError, match="not a classifier bundle"):
        write(tmp_path / "data")
    assert (tmp_path / "data/cats").is_dir()


@pytest.mark.parametrize(
    "names", [["inputs-2024.csv"], ["inputs-a", "scratch/a"], ["bundle/a"], [STAMP], [f"{STAMP}/a"], [".hidden"]]
)
def test_a_folder_that_only_resembles_a_draft_is_left_alone(tmp_path, names):
    files = [tmp_path / "model.partial" / name for name in names]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("mine")
    with pytest.raises(InvalidInputError, match="in the way"):
        write(tmp_path / "model")
    assert all(file.read_text() == "mine" for file in files)


def test_a_file_put_into_a_draft_outlives_it(tmp_path):
    draft = Draft(tmp_path / "model", {})
    (notes := tmp_path / "model.partial/notes.txt").write_text("mine")
    with pytest.raises(InvalidInputError, match="in the way"):
        write(tmp_path / "model")
    draft.seal("classifier", Spec(), {})
    draft.publish()
    assert notes.read_text() == "mine"


@pytest.mark.parametrize("source", ["model", "model/data", "model.partial/scratch/a", "link/data", "file-link"])
@pytest.mark.parametrize("out", ["model", "link"])
def test_nothing_that_holds_an_input_is_replaced(tmp_path, source, out):
    earlier = write(tmp_path / "model")
    (Draft(earlier.path, {}).scratch / "a").touch()
    (tmp_path / "link").symlink_to("model")
    (tmp_path / "file-link").symlink_to("model/data")
    with pytest.raises(InvalidInputError, match="would destroy the input"):
        write(tmp_path / out, b"new", [tmp_path / source])
    assert open_bundle(earlier.path) == earlier and (tmp_path / source).exists()


def test_an_input_that_is_named_by_way_of_the_bundle_is_no_obstacle(tmp_path):
    write(tmp_path / "model")
    assert write(tmp_path / "model", b"new", [tmp_path / "model/..", tmp_path]).file("data").read_bytes() == b"new"


def test_a_bundle_is_not_put_into_another_or_in_the_place_of_another_kind(tmp_path):
    earlier = write(tmp_path / "model")
    with pytest.raises(InvalidInputError, match="inside the bundle"):
        write(earlier.path / "inner")
    with pytest.raises(InvalidInputError, match="not a generator bundle"):
        Draft(earlier.path, {}, kind="generator")


def test_a_damaged_bundle_can_be_built_again(tmp_path):
    write(tmp_path / "model").file("data").write_bytes(b"damaged")
    assert open_bundle(write(tmp_path / "model").path).file("data").read_bytes() == b"weights"


def test_a_kill_while_publishing_does_not_lose_the_earlier_bundle(tmp_path):
    earlier = write(tmp_path / "model")
    shutil.move(earlier.path, Draft(earlier.path, {"run": 1}).folder.with_name("previous"))
    Draft(earlier.path, {"run": 2})
    assert open_bundle(earlier.path) == earlier
