import inspect
import re

from colorfast.cli.serve import serve
from colorfast.service.engine import metrics
from colorfast.service.settings import Settings
from tests.service.rig import ROOT

MANUAL = (ROOT / "docs/operating.md").read_text()


def test_every_option_is_listed_with_its_variable():
    rows = re.findall(r"^\| (?:`(.+?)` )?\| `COLORFAST_(\w+)` \|", MANUAL, re.MULTILINE)
    options = {name: f"--{name.replace('_', '-')}" for name in inspect.signature(serve).parameters}
    options |= {"bundles": "BUNDLE ...", "api_keys": ""}
    assert {variable.lower(): option for option, variable in rows} == options
    assert set(options) == set(Settings.model_fields)


def test_every_metric_and_alert_is_listed():
    names = re.findall(r'"colorfast_(\w+)"', inspect.getsource(metrics))
    names += re.findall(r"alert: (\w+)", (ROOT / "docker/prometheus/alerts.yml").read_text())
    assert len(names) > 10
    assert [name for name in names if not re.search(f"`{name}(_total)?`", MANUAL)] == []
