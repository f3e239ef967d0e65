"""A client that is generated from the OpenAPI document."""

import sys

from tests.service.rig import metric, output_of


def test_schemathesis_finds_no_server_error(server, tmp_path):
    answered = metric(server, "requests_total")
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    options = "--checks", checks, "--max-examples", 20, "--seed", 0, "--suppress-health-check", "all"
    phases = "--phases", "examples,coverage,fuzzing"
    output_of(
        sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", *options, *phases, cwd=tmp_path
    )
    assert metric(server, "requests_total") > answered + 200
