"""faiss-gpu and onnxruntime-gpu: the CPU's code behind the conditions that their sources set."""

from unittest import mock

import faiss
import onnxruntime
from torch.utils import dlpack

from tests.gpu.double.pytorch import mark

PROVIDER = "CUDAExecutionProvider"
_MOST_NEIGHBOURS = 2048


class GpuIndex:
    def __init__(self, resources, device, index):
        if index.is_trained and index.quantizer.ntotal != index.nlist:
            raise RuntimeError("IVF nlist count does not match trained coarse quantizer size")
        self._index = faiss.clone_index(index)

    def search_preassigned(self, queries, count, lists, distances):
        assert self._index.is_trained and self._index.nprobe <= self._index.nlist and count <= _MOST_NEIGHBOURS
        return self._index.search_preassigned(queries, count, lists, distances)


def install(patch, placement, provider):
    class Binding(onnxruntime.IOBinding):
        def bind_input(self, name, device_type, device_id, element_type, shape, pointer):
            assert device_type == "cuda" and pointer in placement.pointers
            placement.pointers.discard(pointer)
            super().bind_input(name, "cpu", device_id, element_type, shape, pointer)

        def bind_output(self, name, device_type="cpu", device_id=0):
            assert device_type == "cuda"
            super().bind_output(name)

    class Session(onnxruntime.InferenceSession):
        def __init__(self, source, options=None, providers=None, **kwargs):
            self.on_gpu = provider and providers[0][0] == PROVIDER
            super().__init__(source, options, ["CPUExecutionProvider"], **kwargs)
            if self.on_gpu:
                placement.sessions.append(providers[0][1])

        def get_providers(self):
            return [PROVIDER] * self.on_gpu + super().get_providers()

        def io_binding(self):
            return Binding(self)

    placement.sessions = []
    patch.setattr(onnxruntime, "InferenceSession", Session)
    patch.setattr(onnxruntime, "get_available_providers", lambda: [PROVIDER] * provider + ["CPUExecutionProvider"])
    patch.setattr(dlpack, "from_dlpack", lambda value, real=dlpack.from_dlpack: mark(real(value)))
    resources = mock.Mock(["setTempMemory", "setPinnedMemory"])
    stand_ins = {"get_num_gpus": lambda: 1, "StandardGpuResources": lambda: resources, "index_cpu_to_gpu": GpuIndex}
    for name, value in stand_ins.items():
        patch.setattr(faiss, name, value, raising=False)
