import json

import pytest
from pydantic import BaseModel

from colorfast.bundle.storage import BUILT_IN, MANIFEST, Draft, open_bundle
from colorfast.errors import BundleError, InvalidInputError


class Spec(BaseModel):
    size: int = 1


def write(out, content=b"weights"):
    draft = Draft(out, {"content": content.hex()})
    (draft.folder / "data").write_bytes(content)
    draft.seal("classifier", Spec(), {})
    return draft.publish()


def edit_manifest(out, **fields):
    (out / MANIFEST).write_text(json.dumps(json.loads((out / MANIFEST).read_text()) | fields))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda out: (out / "data").write_bytes(b"weightz"), "data fails its checksum"),
        (lambda out: (out / "data").unlink(), "data is missing"),
        (lambda out: (out / MANIFEST).unlink(), "not a bundle"),
        (lambda out: (out / MANIFEST).write_text('{"format'), "not a valid manifest"),
        (lambda out: (out / MANIFEST).write_text("[]"), "not a valid manifest"),
        (lambda out: edit_manifest(out, spec={"size": 2}), "changed after the build"),
        (lambda out: edit_manifest(out, format_version=2, novelty=1), "has format 2 .* upgrade"),
    ],
)
def test_a_bad_bundle_is_refused_with_the_cause(tmp_path, damage, message):
    written = write(tmp_path / "model")
    assert open_bundle(written.path) == written
    damage(written.path)
    with pytest.raises(BundleError, match=message):
        open_bundle(written.path)


def test_other_line_endings_leave_the_digest_alone(tmp_path):
    written = write(tmp_path / "model")
    (written.path / MANIFEST).write_bytes((written.path / MANIFEST).read_bytes().replace(b"\n", b"\r\n"))
    assert open_bundle(written.path).digest == written.digest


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


def test_the_built_in_bundles_stay_small():
    assert sum(file.stat().st_size for file in BUILT_IN.rglob("*") if file.is_file()) < 30e6
    assert all(file.stat().st_size <= 5e6 for file in BUILT_IN.glob("classifiers/*/key.onnx"))
