"""Fails if pytest's JUnit report shows a skipped test, other than those that need a GPU."""

import sys
from xml.etree import ElementTree

skipped = []
for case in ElementTree.parse(sys.argv[1]).iter("testcase"):
    # A module that is skipped whole has its path as its name, and no class name.
    name = f"{case.get('classname')}.{case.get('name')}".lstrip(".")
    if (skip := case.find("skipped")) is not None and not f"{name}.".startswith("tests.gpu."):
        skipped.append(f"{name}: {skip.get('message')}")
if skipped:
    sys.exit("\n".join(["Only the GPU tests may be skipped:", *skipped]))
