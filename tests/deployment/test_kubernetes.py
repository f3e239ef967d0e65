"""No cluster runs. The manifests are built and validated, and their commands and variables run as plain processes."""

import re
import shutil
from contextlib import ExitStack
from itertools import pairwise

import kubernetes_validate
import pytest
import yaml

from colorfast.bundle.storage import built_in_path
from colorfast.service.settings import Settings
from tests.service.rig import IMAGES, MEASURED, ROOT, Redis, image_variables, metric, output_of, program
from tests.support import Server, free_port, run, wait_until

OLDEST = "1.30"


def build(folder):
    documents = yaml.safe_load_all(output_of(program("kustomize"), "build", folder))
    # A generated name ends in a hash.
    return {(item["kind"], re.sub(r"-\w{10}$", "", item["metadata"]["name"])): item for item in documents}


def pod(objects, name="colorfast"):
    return objects["Deployment", name]["spec"]["template"]["spec"]


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    """The two shipped folders, the overlay that docs/containers.md shows, and that without the sidecar."""
    root = shutil.copytree(ROOT / "k8s", tmp_path_factory.mktemp("manifests") / "k8s")
    (overlay,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/containers.md").read_text(), re.DOTALL)
    for name, text in {
        "mine": overlay,
        "alone": overlay.replace("../base", "../gpu") + "components: [../no-sidecar]",
    }.items():
        (root / name).mkdir()
        (root / name / "kustomization.yaml").write_text(text)
    return {name: build(root / name) for name in ("base", "gpu", "mine", "alone")}


@pytest.mark.parametrize("name", ["base", "gpu", "mine", "alone"])
def test_the_manifests_are_valid(builds, name):
    kinds = {"Deployment", "Service", "HorizontalPodAutoscaler", "PodDisruptionBudget", "NetworkPolicy"}
    assert kinds < {kind for kind, _ in builds[name]}
    for item in builds[name].values():
        kubernetes_validate.validate(item, OLDEST, strict=True)


@pytest.mark.parametrize("name", ["base", "alone"])
def test_names_ports_and_selectors_agree(builds, name):
    objects = builds[name]
    for part in ("colorfast", "colorfast-redis"):
        labels = objects["Deployment", part]["spec"]["template"]["metadata"]["labels"]
        policy = objects["NetworkPolicy", part]["spec"]
        assert policy["podSelector"]["matchLabels"] == labels
        services = [item["spec"] for (kind, _), item in objects.items() if kind == "Service"]
        served = [port for service in services if service["selector"] == labels for port in service["ports"]]
        ports = {
            port["name"]: port["containerPort"] for box in pod(objects, part)["containers"] for port in box["ports"]
        }
        assert {port["targetPort"] for port in served} == set(ports)
        assert len(set(ports.values())) == len(ports), "the containers of a pod share their ports"
        assert set(ports.values()) <= {port["port"] for port in policy["ingress"][0]["ports"]}
    containers = pod(objects)["containers"]
    scaled = objects["HorizontalPodAutoscaler", "colorfast"]["spec"]["metrics"]
    assert [entry["containerResource"]["container"] for entry in scaled] == [box["name"] for box in containers]
    for box in containers:
        given = [int(value) for option, value in pairwise(box["args"]) if option in ("--port", "--grpc-port")]
        assert given == [port["containerPort"] for port in box["ports"]]


def test_the_pod_outlasts_a_drain_and_gets_no_variables_from_its_service(builds):
    spec = pod(builds["base"])
    pause = max(box["lifecycle"]["preStop"]["sleep"]["seconds"] for box in spec["containers"])
    assert spec["terminationGracePeriodSeconds"] > pause + Settings.model_fields["timeout"].default + 5
    assert spec["enableServiceLinks"] is False


def test_the_gpu_goes_to_the_gateway_alone(builds):
    gateway, sidecar = pod(builds["gpu"])["containers"]
    assert gateway["image"] == sidecar["image"] == "colorfast:gpu"
    assert [box["resources"]["limits"].get("nvidia.com/gpu") for box in (gateway, sidecar)] == [1, None]
    assert sidecar["args"][-2:] == ["--device", "cpu"]


def test_a_rollout_needs_no_spare_gpu_and_leaves_a_pod_serving(builds):
    update = builds["gpu"]["Deployment", "colorfast"]["spec"]["strategy"]["rollingUpdate"]
    assert update["maxSurge"] == 0
    assert 0 < update["maxUnavailable"] < builds["gpu"]["HorizontalPodAutoscaler", "colorfast"]["spec"]["minReplicas"]


def as_process(objects, container, folder, redis_port=0):
    """A container's arguments and variables, with its mounts in `folder` and everything on loopback."""

    def local(text):
        text = text.replace("$(REDIS_PASSWORD)", Redis.PASSWORD).replace(
            "colorfast-redis:6379", f"127.0.0.1:{redis_port}"
        )
        return re.sub(r"(^|,)/(bundles|secrets)/", rf"\1{folder}/\2/", text)

    variables = image_variables("cpu") | objects["ConfigMap", "colorfast"]["data"] | {"COLORFAST_HOST": "127.0.0.1"}
    variables |= {entry["name"]: entry["value"] for entry in container["env"] if "value" in entry}
    arguments = list(map(local, container["args"]))
    if "--port" in arguments:
        del arguments[(at := arguments.index("--port")) : at + 2]
    if "--grpc-port" in arguments:
        arguments[arguments.index("--grpc-port") + 1] = str(free_port())
    return arguments, {name: local(value) for name, value in variables.items()}


def test_the_base_refuses_to_serve_the_demo(builds, tmp_path):
    for container in pod(builds["base"])["containers"]:
        arguments, variables = as_process(builds["base"], container, tmp_path)
        result = run(*arguments, **variables)
        assert (result.returncode, "no bundle is named" in result.stderr) == (1, True)


def test_two_gateways_and_a_sidecar_serve_on_one_redis(builds, tmp_path, answers):
    objects = builds["mine"]
    shutil.copytree(built_in_path("classifier", "mnist"), tmp_path / "bundles/my-classifier")
    shutil.copytree(built_in_path("generator", "mnist"), tmp_path / "bundles/my-generator")
    (tmp_path / "secrets").mkdir()
    (tmp_path / "secrets/api-keys").write_text("web:secret")
    (cache,), (gateway, sidecar) = pod(objects, "colorfast-redis")["containers"], pod(objects)["containers"]
    with Redis(tmp_path, *as_process(objects, cache, tmp_path)[0][1:]) as store, ExitStack() as stack:

        def start(container):
            (command, *arguments), variables = as_process(objects, container, tmp_path, store.port)
            server = stack.enter_context(Server(tmp_path, *arguments, **variables))
            probes = [container[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "readiness", "liveness")]
            as_kubelet = {"host": "10.1.2.3:8000"}
            assert (command, {server.get(path, headers=as_kubelet).status_code for path in probes}) == ("serve", {200})
            assert (server.get("/").status_code, server.get("/models").status_code) == (404, 401)
            server.client.headers["x-api-key"] = "secret"
            return server

        first = start(gateway)
        assert first.post("/classify", content=IMAGES[0]).json() == answers[0]
        assert first.post("/classify?defended=false", content=IMAGES[0]).status_code == 403
        wait_until(store.client.dbsize)
        second = start(gateway)
        assert second.post("/classify", content=IMAGES[0]).json() == answers[0]
        assert metric(second, "cache_hits_total", tier="redis") > 0
        assert start(sidecar).post("/reconstruct", json=MEASURED).status_code == 200
