import os
import subprocess
import sys

import pytest

# The script ends as ONNX Runtime is about to be loaded, so a failure sends nothing either.
WATCH = """
import os, sys

class Watch:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
            os._exit(0)

sys.meta_path.insert(0, Watch())
"""


def output_of(script):
    variables = {name: value for name, value in os.environ.items() if not name.endswith(("TELEMETRY", "DO_NOT_TRACK"))}
    return subprocess.check_output([sys.executable, "-c", script], env=variables, text=True).strip()


@pytest.mark.parametrize(
    "entry",
    [
        "import colorfast.reconstruction",
        "from colorfast.cli import main; sys.argv[1:] = ['classify', 'a.png']; main()",
    ],
)
def test_onnx_runtime_is_told_before_it_is_loaded(entry):
    assert output_of(WATCH + entry) == "1"


@pytest.mark.parametrize("imports", ["colorfast, huggingface_hub.constants", "huggingface_hub.constants, colorfast"])
def test_the_hub_client_reports_nothing(imports):
    assert output_of(f"import {imports}; print(huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY)") == "True"
