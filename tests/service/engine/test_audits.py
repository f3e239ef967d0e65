import json

from tests.service.rig import IMAGES, MEASURED, metric, variant
from tests.support import Server, run, wait_until


def record(bundle, broken, **more):
    report = {"bundle": bundle.digest, "summary": {"broken_certificates": broken}}
    bundle.audit_path.write_text(json.dumps(report | more))


def test_a_broken_certificate_stops_the_start_even_through_a_link(tmp_path, classifier):
    record(variant(classifier, tmp_path / "unsound").bundle, 1)
    (tmp_path / "live").symlink_to("unsound")
    result = run("serve", tmp_path / "live", "--port", 0)
    assert (result.returncode, "records a broken certificate" in result.stderr) == (1, True)


def test_a_broken_certificate_stops_a_reload_and_a_model_in_service(tmp_path, classifier):
    first, second, third = (variant(classifier, tmp_path / name).bundle for name in ("first", "second", "third"))
    record(first, 0)
    record(second, 2)

    def switch_to(name):
        (tmp_path / "link").symlink_to(name)
        (tmp_path / "link").replace(tmp_path / "live")

    def ask():
        return server.post("/classify", content=IMAGES[0])

    switch_to("first")
    with Server(tmp_path, "live", "mnist") as server:
        switch_to("second")
        wait_until(lambda: metric(server, "reloads_total", result="failed"), 20)
        assert ask().json()["bundle"] == first.digest
        record(first, 1)
        wait_until(lambda: ask().status_code == 503)
        assert "broken certificate" in ask().json()["error"]
        assert server.get("/v2/models/first/ready").status_code == 503
        assert server.post("/reconstruct?classifier=first", json=MEASURED).status_code == 503
        assert server.post("/classify?model=mnist", content=IMAGES[0]).status_code == 200
        switch_to("third")
        wait_until(lambda: ask().json().get("bundle") == third.digest)


def test_with_require_audit_a_rebuilt_bundle_waits_for_its_audit_to_pass(tmp_path, classifier):
    first = variant(classifier, tmp_path / "live").bundle
    record(first, 0)
    refused = run("serve", first.path, "--port", 0, "--require-audit")
    assert (refused.returncode, "run colorfast audit" in refused.stderr) == (1, True)
    record(first, 0, gate={"passed": True})
    with Server(tmp_path, "live", "--require-audit") as server:
        second = variant(classifier, tmp_path / "live", margin=0.2).bundle
        wait_until(lambda: "has no verdict" in server.log)
        record(second, 0, gate={"passed": False})
        wait_until(lambda: "failed its gate" in server.log)
        assert server.post("/classify", content=IMAGES[0]).json()["bundle"] == first.digest
        record(second, 0, gate={"passed": True})
        wait_until(lambda: server.post("/classify", content=IMAGES[0]).json()["bundle"] == second.digest)
