"""Run by an interpreter that has kserve, which needs another release of protobuf than Triton's client does."""

import asyncio
import json
import sys

import numpy as np
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig


async def main(grpc_address, url, file):
    pixels, found = np.load(file), {}
    grpc, rest = InferenceGRPCClient(grpc_address), InferenceRESTClient(RESTConfig(protocol="v2"))
    found["ready"] = [await grpc.is_server_ready(), await grpc.is_model_ready("mnist"), await rest.is_server_ready(url)]
    for binary in (True, False):
        for name, infer in (("grpc", grpc.infer), ("rest", lambda request: rest.infer(url, request, "mnist"))):
            tensor = InferInput("images", list(pixels.shape), "FP32")
            tensor.set_data_from_numpy(pixels, binary_data=binary)
            response = await infer(InferRequest("mnist", [tensor]))
            found[f"{name} {binary}"] = response.get_output_by_name("class_id").as_numpy().tolist()
    print(json.dumps(found))


asyncio.run(main(*sys.argv[1:]))
