import shutil

import pytest

from colorfast import Classifier
from colorfast.bundle.storage import built_in_path
from tests.service.rig import IMAGES, MEASURED, Traffic, metric, repeating
from tests.support import Server, wait_until

OLD, NEW = (built_in_path("classifier", name) for name in ("mnist", "fashion-mnist"))


@pytest.fixture(scope="module")
def new_answers():
    return [answer.to_dict() | {"model": "mnist"} for answer in Classifier(NEW).classify_many(IMAGES)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reload")
    shutil.copytree(OLD, folder / "first")
    shutil.copytree(built_in_path("generator", "mnist"), folder / "generator")
    (folder / "live").symlink_to("first")
    return folder


@pytest.fixture(scope="module")
def watching(folder):
    with Server(folder, "live", "generator") as server:
        yield server


@pytest.fixture
def traffic(watching, folder, answers, new_answers):
    """Starts on the old bundle. Every answer must be wholly the old bundle's or the new one's."""
    shutil.rmtree(folder / "next", ignore_errors=True)
    shutil.copytree(OLD, folder / "live", dirs_exist_ok=True)
    wait_until(lambda: served(watching) == answers[0]["bundle"])
    traffic = Traffic(watching, answers, new_answers)
    with repeating(traffic.send, 2):
        traffic.wait_for(10)
        yield traffic
        traffic.wait_for(10)
    assert set(traffic.statuses) == {200}


def served(server):
    return server.post("/classify", content=IMAGES[0]).json()["bundle"]


def refused_after(change, server):
    failures = metric(server, "reloads_total", result="failed")
    change()
    wait_until(lambda: metric(server, "reloads_total", result="failed") > failures)


def test_a_folder_moved_into_place_takes_over(folder, traffic, new_answers):
    shutil.copytree(NEW, folder / "next")
    (target := (folder / "live").resolve()).rename(folder / "retired")
    (folder / "next").rename(target)
    shutil.rmtree(folder / "retired")
    wait_until(lambda: traffic.bundles[new_answers[0]["bundle"]])


def test_a_switched_link_takes_over(folder, traffic, new_answers):
    (folder / "link").symlink_to(shutil.copytree(NEW, folder / "second"))
    (folder / "link").replace(folder / "live")
    wait_until(lambda: traffic.bundles[new_answers[0]["bundle"]])


def test_a_bundle_copied_over_in_place_takes_over_only_once_it_is_whole(watching, folder, traffic, answers):
    def empty_every_file():
        for file in (folder / "live").iterdir():
            file.write_bytes(b"")

    # This is what `cp` does first, and it kills a process that has one of the files mapped.
    refused_after(empty_every_file, watching)
    traffic.wait_for(100)
    all_but_the_manifest = {"dirs_exist_ok": True, "ignore": shutil.ignore_patterns("manifest.json")}
    refused_after(lambda: shutil.copytree(NEW, folder / "live", **all_but_the_manifest), watching)
    traffic.wait_for(100)
    assert set(traffic.bundles) == {answers[0]["bundle"]}
    shutil.copy(NEW / "manifest.json", folder / "live")
    wait_until(lambda: len(traffic.bundles) == 2)


@pytest.mark.parametrize(
    ("damage", "logged"),
    [
        (lambda live: (live / "statistics.npy").write_bytes(b"damaged"), "fails its checksum"),
        (lambda live: shutil.copytree(live.parent / "generator", live, dirs_exist_ok=True), "holds a generator"),
        (lambda live: (live / "manifest.json").unlink(), "is not a bundle"),
    ],
    ids=["damaged", "of another kind", "no manifest"],
)
def test_a_bad_bundle_leaves_the_old_one_serving(watching, folder, traffic, answers, damage, logged):
    start = len(watching.log)
    damage(folder / "live")
    wait_until(lambda: logged in watching.log[start:])
    assert served(watching) == answers[0]["bundle"]
    assert watching.get("/v2/health/ready").status_code == 200


def test_a_generator_survives_damage_and_reloads(watching, folder):
    before = watching.post("/reconstruct", json=MEASURED).json()
    refused_after(lambda: [file.write_bytes(b"") for file in (folder / "generator").iterdir()], watching)
    assert watching.post("/reconstruct", json=MEASURED).json() == before
    shutil.copytree(built_in_path("generator", "mnist"), folder / "generator", dirs_exist_ok=True)
    wait_until(lambda: f"Reloaded {folder / 'generator'}" in watching.log)
    assert watching.post("/reconstruct", json=MEASURED).json() == before
