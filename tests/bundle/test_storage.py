import json

import pytest

from colorfast.bundle.storage import BUILT_IN, MANIFEST, open_bundle
from colorfast.errors import BundleError
from tests.bundle.support import write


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
        (lambda out: edit_manifest(out, format_version=3, novelty=1), "has format 3 .* upgrade"),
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


def test_the_built_in_bundles_stay_small():
    assert sum(file.stat().st_size for file in BUILT_IN.rglob("*") if file.is_file()) < 36e6
    assert all(file.stat().st_size <= 5e6 for file in BUILT_IN.glob("classifiers/*/key.onnx"))
