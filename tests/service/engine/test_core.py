import subprocess
import sys

from tests.support import SEVEN

PROGRAM = """
import asyncio, pathlib, sys, time
from colorfast.answers import Question
from colorfast.service.engine.core import Engine
from colorfast.service.settings import Settings

async def label(engine, file):
    call = engine.door.admit("me", time.monotonic() + 60)
    classifier = engine.permitted(None, Question())
    (answer,) = await engine.classify(call, classifier, await engine.decode(call, classifier, [file]), Question())
    return answer["label"]

scratch, image = map(pathlib.Path, sys.argv[1:])
print(asyncio.run(label(Engine(Settings(bundles=["mnist"], device="cpu"), scratch), image.read_bytes())))
print(*{"starlette", "fastapi", "uvicorn", "colorfast.service.http"} & sys.modules.keys())
"""


def test_the_engine_answers_plain_data_with_no_http_library(tmp_path):
    assert subprocess.check_output([sys.executable, "-c", PROGRAM, tmp_path, SEVEN], text=True).split() == ["7"]
