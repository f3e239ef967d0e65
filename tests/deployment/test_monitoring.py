import json
import math
import re
import subprocess
import time
from functools import partial

import httpx
import pytest
import yaml

from tests.service.rig import (
    IMAGES,
    MEASURED,
    ROOT,
    Redis,
    metric,
    output_of,
    program,
    refuses_connections,
    repeating,
)
from tests.support import Server, free_port, wait_until

CONFIG = ROOT / "docker/prometheus/prometheus.yml"
RULES = CONFIG.with_name("alerts.yml")
DASHBOARD = json.loads((ROOT / "docker/grafana/dashboards/colorfast.json").read_text())


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("watched")
    with Redis(folder) as store, Server(folder, "mnist", "--redis", store.url) as server:
        yield server


def test_the_counts_are_those_of_the_answers(watched, answers):
    counts = [("answers_total", {"defended": "true"}), ("batch_size_sum", {"queue": "engine"})]
    counts += [("answer_flags_total", {"flag": flag}) for flag in ("certified", "suspicious", "unfamiliar")]
    before = [metric(watched, name, **labels) for name, labels in counts]
    watched.post("/classify", files=[("file", image) for image in IMAGES])
    flags = [
        sum(bool(answer[flag]) for answer in answers) for flag in ("certified_epsilon", "suspicious", "unfamiliar")
    ]
    after = [metric(watched, name, **labels) for name, labels in counts]
    assert [new - old for new, old in zip(after, before, strict=True)] == [len(IMAGES), len(IMAGES), *flags]


def test_requests_cannot_make_labels(watched):
    for path in ("/invented", "/v2/models/invented", "/samples/invented", "/page/invented", "/classify?model=invented"):
        assert watched.get(path).is_client_error and watched.post(path, content=IMAGES[0]).is_client_error
    text = watched.get("/metrics").text
    assert "invented" not in text
    assert 'route="/v2/models/{name}"' in text
    output_of(program("promtool"), "check", "metrics", input=text)


def test_the_configuration_is_valid_and_the_alerts_fire_when_they_should():
    output_of(program("promtool"), "check", "config", CONFIG)
    cases = ROOT / "tests/deployment/alerts.yml"
    output_of(program("promtool"), "test", "rules", cases)
    tests = [test for case in yaml.safe_load(cases.read_text())["tests"] for test in case["alert_rule_test"]]
    rules = yaml.safe_load(RULES.read_text())["groups"][0]["rules"]
    assert {test["alertname"] for test in tests if test.get("exp_alerts")} == {rule["alert"] for rule in rules}


def test_the_dashboard_uses_the_provisioned_data_source():
    (source,) = yaml.safe_load((ROOT / "docker/grafana/datasources/prometheus.yaml").read_text())["datasources"]
    assert {panel["datasource"]["uid"] for panel in DASHBOARD["panels"]} == {source["uid"]}


def test_prometheus_scrapes_the_server_and_every_query_has_data(watched, tmp_path):
    config = yaml.safe_load(CONFIG.read_text()) | {"rule_files": [str(RULES)]}
    config["global"]["scrape_interval"] = "1s"
    config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{watched.port}"]}]
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    options = "--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"
    queries = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
    # The alerts' own tests use invented series, so their selectors are tried against real ones here.
    queries += sorted(set(re.findall(r"(?:colorfast_\w+|\bup)(?:\{.*?\})?", RULES.read_text())))

    def use(number):
        watched.post("/classify", content=IMAGES[number % len(IMAGES)])
        watched.post("/reconstruct", json=MEASURED)
        watched.post("/reconstruct", json=MEASURED, headers={"x-request-timeout": "0.000001"})
        time.sleep(0.2)

    def values(query):
        answer = client.get("/api/v1/query", params={"query": query.replace("$__rate_interval", "1m")}).json()
        assert answer["status"] == "success", answer
        return [value for row in answer["data"]["result"] if math.isfinite(value := float(row["value"][1]))]

    with (
        httpx.Client(base_url=f"http://{address}", timeout=60, trust_env=False) as client,
        repeating(use),
        subprocess.Popen([program("prometheus"), *options], cwd=tmp_path) as prometheus,
    ):
        try:
            wait_until(lambda: not refuses_connections(client.base_url.port) and client.get("/-/ready").is_success)
            for query in queries:
                print(query)
                wait_until(partial(values, query))
            assert values("up") == values("colorfast_redis_up") == [1]
        finally:
            prometheus.kill()
