import json
import shutil

import pytest

from colorfast.audit.report import destination, write_report
from colorfast.audit.run import audit
from colorfast.bundle.storage import open_bundle
from colorfast.errors import InvalidInputError
from tests.bundle.support import write
from tests.support import DIGITS


@pytest.fixture(scope="module")
def bundle():
    return open_bundle("mnist")


@pytest.fixture(scope="module")
def result(bundle):
    return audit(bundle, DIGITS, samples=4, attacked=2, steps=2, queries=1, rivals=1)


def test_an_audit_replaces_an_earlier_one_and_nothing_else(tmp_path, bundle, result):
    (tmp_path / "mnist.audit.json.partial").write_text("mine")
    write_report(result | {"bundle": "earlier"}, destination(bundle, tmp_path))
    write_report(result, destination(bundle, tmp_path))
    assert json.loads((tmp_path / "mnist.audit.json").read_bytes()) == result
    assert (tmp_path / "mnist.audit.json.partial").read_text() == "mine"
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize(("name", "text"), [("a.json", '["cat", "dog"]'), ("a.json", "{"), ("a.html", "<p>Mine")])
def test_the_users_own_file_is_not_replaced(tmp_path, bundle, result, name, text):
    (tmp_path / name).write_text(text)
    for attempt in (lambda out: destination(bundle, out), lambda out: write_report(result, out)):
        with pytest.raises(InvalidInputError, match=f"{name} exists and is not"):
            attempt(tmp_path / "a.json")
    assert [file.read_text() for file in tmp_path.iterdir()] == [text]


@pytest.mark.parametrize("name", ["other/manifest.json", "other/new.json", "link.json"])
def test_nothing_is_written_into_another_bundle(tmp_path, result, name):
    other = write(tmp_path / "other")
    (tmp_path / "link.json").symlink_to("other/manifest.json")
    with pytest.raises(InvalidInputError, match="inside the bundle"):
        write_report(result, tmp_path / name)
    assert open_bundle(other.path) == other


def test_the_audit_beside_another_bundle_stays(tmp_path, bundle, result):
    other = write(tmp_path / "mnist")
    write_report(result | {"bundle": other.digest}, destination(other))
    with pytest.raises(InvalidInputError, match="not an earlier audit of this classifier"):
        destination(bundle, tmp_path)
    assert destination(write(other.path, b"rebuilt")) == other.audit_path


def test_a_generators_audit_does_not_meet_its_namesakes(tmp_path, monkeypatch, bundle):
    monkeypatch.chdir(tmp_path)
    generator = open_bundle("mnist", "generator")
    shutil.copy(bundle.audit_path, destination(bundle))
    assert destination(generator).name == "mnist.generator.audit.json"
    with pytest.raises(InvalidInputError, match="not an earlier audit of this generator"):
        destination(generator, tmp_path / "mnist.audit.json")
    copy = open_bundle(shutil.copytree(generator.path, tmp_path / "copy"))
    assert destination(copy) == copy.audit_path
