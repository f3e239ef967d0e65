"""Only image.py builds an image. Here the files are linted, and their commands and variables run as plain processes."""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from tritonclient.grpc import InferenceServerClient

from tests.service.rig import IMAGES, MEASURED, ROOT, Redis, image_variables, instruction, metric, output_of, program
from tests.support import Server, environment, free_port, run

DOCKER = ROOT / "docker"


@pytest.fixture(scope="module")
def services():
    has_plug_in = shutil.which("docker") and subprocess.run(["docker", "compose"], capture_output=True).returncode == 0
    compose = ["docker", "compose"] if has_plug_in else [program("docker-compose")]
    config = output_of(*compose, "-f", DOCKER / "compose.yaml", "config", "--format", "json", env=environment())
    return json.loads(config)["services"]


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_the_images_pass_hadolint_and_do_not_run_as_root(device):
    output_of(Path(sysconfig.get_path("scripts"), "hadolint"), DOCKER / f"Dockerfile.{device}")
    assert int(instruction(device, "USER").partition(":")[0]) > 0
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert json.loads(instruction(device, "ENTRYPOINT")) == list(project["scripts"])


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_all_that_an_image_asks_for_is_pinned_to_a_version_that_fits(device):
    pins = dict(line.split("==") for line in (DOCKER / "constraints.txt").read_text().splitlines())
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = re.findall(r"\w+", "".join(re.findall(r"\.\[(.+?)\]", instruction(device, "RUN"))))
    asked = project["dependencies"] + [line for extra in extras for line in project["optional-dependencies"][extra]]
    asked += [line for line in (DOCKER / "gpu-wheels.txt").read_text().splitlines() if not line.startswith("#")]
    for wanted in map(Requirement, asked):
        assert pins.get(canonicalize_name(wanted.name), "0") in wanted.specifier, f"{wanted}: run `make constraints`"


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_an_image_does_not_start_open_to_the_network(device):
    result = run(*json.loads(instruction(device, "CMD")), **image_variables(device))
    assert (result.returncode, "needs an API key" in result.stderr) == (1, True)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_the_health_check_tells_a_server_from_none(server, device):
    _, *arguments = json.loads(instruction(device, "HEALTHCHECK").partition("CMD")[2])
    for port, status in ((server.port, 0), (free_port(), 1)):
        variables = environment(COLORFAST_PORT=str(port))
        assert subprocess.run([sys.executable, *arguments], env=variables, capture_output=True).returncode == status


def test_the_stack_publishes_on_loopback_and_its_parts_find_each_other(services):
    assert set(services) == {"gateway", "sidecar", "redis", "prometheus", "grafana"}
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert all(
        Path(volume["source"]).is_dir() for service in services.values() for volume in service.get("volumes", [])
    )
    published = [port["published"] for service in services.values() for port in service.get("ports", [])]
    assert len(set(published)) == len(published)
    assert [str(port["target"]) for port in services["gateway"]["ports"]] == instruction("cpu", "EXPOSE").split()
    inner = {name: f"{name}:{service['ports'][0]['target']}" for name, service in services.items() if name != "redis"}
    (job,) = yaml.safe_load((DOCKER / "prometheus/prometheus.yml").read_text())["scrape_configs"]
    assert job["static_configs"] == [
        {"targets": [inner["gateway"]]},
        {"targets": [inner["sidecar"]], "labels": {"optional": "true"}},
    ]
    (source,) = yaml.safe_load((DOCKER / "grafana/datasources/prometheus.yaml").read_text())["datasources"]
    assert source["url"] == f"http://{inner['prometheus']}"
    for name in ("gateway", "sidecar"):
        assert Path(services[name]["build"]["context"], services[name]["build"]["dockerfile"]).is_file()
        assert inner[name].endswith(image_variables("cpu")["COLORFAST_PORT"])


def test_the_stacks_commands_serve(services, tmp_path, answers):
    with Redis(tmp_path, *services["redis"]["command"][1:]) as store, ExitStack() as stack:
        grpc_port = free_port()

        def start(service):
            variables = image_variables("cpu") | service["environment"] | {"COLORFAST_HOST": "127.0.0.1"}
            variables["COLORFAST_REDIS"] = variables["COLORFAST_REDIS"].replace("redis:6379", f"127.0.0.1:{store.port}")
            assert service["command"][0] == "serve"
            arguments = [grpc_port if each == "8001" else each for each in service["command"][1:]]
            return stack.enter_context(Server(tmp_path, *arguments, **variables))

        gateway, sidecar = start(services["gateway"]), start(services["sidecar"])
        assert gateway.post("/classify", content=IMAGES[0]).json() == answers[0]
        assert stack.enter_context(InferenceServerClient(f"127.0.0.1:{grpc_port}")).is_model_ready("mnist")
        assert "classification" in sidecar.post("/reconstruct?classify=true", json=MEASURED).json()
        assert gateway.get("/metrics", headers={"host": "gateway:8000"}).is_success
        assert gateway.post("/reconstruct", json=MEASURED).status_code == 404
        assert metric(gateway, "redis_up") == metric(sidecar, "redis_up") == 1
