"""Builds the CPU image from its Dockerfile and runs it, with no container engine or registry: `make test-image`.

A minimal Debian with a copy of this Python stands in for the base image, and a chroot for the container.
"""

import json
import secrets
import shutil
import ssl
import subprocess
import sys
from contextlib import suppress

import httpx
import numpy as np
import psutil
import pytest
import tritonclient.grpc as triton
from packaging.utils import canonicalize_name

from tests.service.rig import IMAGES, MEASURED, ROOT, refuses_connections
from tests.support import free_port, wait_until

CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


def finished(*command):
    result = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True)
    assert result.returncode == 0, result.stdout
    return result.stdout.strip()


class Container:
    def __init__(self, folder):
        store = "--root", folder / "store", "--runroot", folder / "run", "--storage-driver", "vfs"
        self._buildah, root = ["buildah", *store], folder / "debian"
        packages = "--include=ca-certificates,libffi8,libsqlite3-0,libreadline8t64"
        finished("debootstrap", "--variant=minbase", packages, "trixie", root)
        unneeded = shutil.ignore_patterns("site-packages", "test")
        shutil.copytree(sys.base_prefix, root / "opt/python", symlinks=True, ignore=unneeded)
        # pip then trusts what this machine trusts, such as a proxy.
        shutil.copy(ssl.get_default_verify_paths().cafile, f"{root}{CERTIFICATES}")
        base = self.buildah("from", "scratch")
        self.buildah("copy", base, root, "/")
        variables = "PATH=/opt/python/bin:/usr/bin:/bin", "LD_LIBRARY_PATH=/opt/python/lib", f"PIP_CERT={CERTIFICATES}"
        self.buildah("config", *(f"--env={each}" for each in variables), base)
        self.buildah("commit", "--rm", base, "stand-in")
        # Only Docker's format has health checks.
        options = "--isolation=chroot", "--format=docker", "--pull-never", "--build-arg=BASE=localhost/stand-in"
        self.buildah("build", *options, "--file", ROOT / "docker/Dockerfile.cpu", "--tag", "colorfast", ROOT)
        self.config = json.loads(self.buildah("inspect", "--type=image", "colorfast"))["Docker"]["config"]
        self._name = self.buildah("from", "--pull-never", "colorfast")

    def buildah(self, *arguments):
        return finished(*self._buildah, *arguments)

    def command(self, *arguments, **variables):
        """What runs `arguments` inside, as the image's user and with its variables."""
        settings = [f"--env={name}={value}" for name, value in variables.items()]
        return [*self._buildah, "run", "--isolation=chroot", *settings, self._name, "--", *arguments]


@pytest.fixture(scope="module")
def container(tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")
    yield Container(folder)
    shutil.rmtree(folder)


def test_it_holds_the_pinned_versions_and_no_others(container):
    listed = json.loads(finished(*container.command("pip", "list", "--format=json")))
    installed = {canonicalize_name(each["name"]): each["version"] for each in listed}
    for unpinned in ("colorfast", "pip"):  # The second comes with the base's Python.
        del installed[unpinned]
    pins = (ROOT / "docker/constraints.txt").read_text().split()
    assert {f"{name}=={version}" for name, version in installed.items()} <= set(pins)
    assert "torch" not in installed


def test_it_does_not_start_open_to_the_network(container):
    command = container.command(*container.config["Entrypoint"], *container.config["Cmd"])
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, "needs an API key" in result.stderr) == (1, True)


def test_it_serves_as_its_user_and_stops_cleanly(container, answers):
    config, port, key = container.config, free_port(), secrets.token_hex()
    variables = {"COLORFAST_HOST": "127.0.0.1", "COLORFAST_PORT": port, "COLORFAST_API_KEYS": f"test:{key}"}
    variables["COLORFAST_GRPC_PORT"] = grpc_port = free_port()

    def healthy():
        check = container.command(*config["Healthcheck"]["Test"][1:], **variables)
        return subprocess.run(check, capture_output=True).returncode == 0

    assert not healthy()
    with (
        psutil.Popen(container.command(*config["Entrypoint"], *config["Cmd"], **variables)) as outer,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", headers={"x-api-key": key}, trust_env=False) as client,
    ):
        try:
            wait_until(lambda: outer.poll() is not None or not refuses_connections(port), 120)
            assert healthy()
            assert client.post("/classify", content=IMAGES[0]).json() == answers[0]
            with triton.InferenceServerClient(f"127.0.0.1:{grpc_port}") as stub:
                files = triton.InferInput("images", [1], "BYTES").set_data_from_numpy(np.array(IMAGES[:1], object))
                found = stub.infer("mnist", [files], headers={"x-api-key": key}).as_numpy("class_id")
            assert found.tolist() == [answers[0]["class_id"]]
            assert client.post("/reconstruct", json=MEASURED).is_success
            assert [client.get(path).status_code for path in ("/", "/docs")] == [200, 200]
            server = next(each for each in outer.children(recursive=True) if "buildah" not in each.cmdline()[0])
            assert f"{server.uids().real}:{server.gids().real}" == config["User"]
            server.terminate()
            assert outer.wait(60) == 0
        finally:
            with suppress(psutil.NoSuchProcess):
                for each in (*outer.children(recursive=True), outer):
                    each.kill()
