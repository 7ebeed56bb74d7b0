"""Other versions of the tiny checkpoints, and ways to bring them to a server, without PyTorch."""

import ctypes
import dataclasses
import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from baton.trainer import TYPE_NAMES
from baton.trainer import Server as Client
from checkpoints import Tensor, copy_model, edit_tensors, read_safetensors
from server import Server

LIVE = ("--dynamic-load-weight", "--enable-prompt-tokens-details")
TORCH_NAMES = {ours: theirs for theirs, ours in TYPE_NAMES.items()}


def make_version(name: str, parent: Path, number: int) -> Path:
    """Every tensor is turned by some elements, and so differs from the original's and any other number's."""
    folder = copy_model(name, parent)
    with edit_tensors(folder) as tensors:
        for key, tensor in tensors.items():
            cut = 4 * number % len(tensor.data)
            tensors[key] = dataclasses.replace(tensor, data=tensor.data[cut:] + tensor.data[:cut])
    return folder


def control(server: Server, route: str, status: int = 200, **fields: object) -> Any:
    """The `result` of a control route, or else its error's message."""
    reply = server.post(route, fields) if route.startswith("/v1/") else server.get(route)
    assert reply.status == status, reply.text
    body = reply.json()
    assert body["request_id"].startswith("control-")
    assert body["status"] == ("success" if status == 200 else "error")
    return body["result"] if status == 200 else body["error_message"]


def update(server: Server, folder: Path, status: int = 200, **fields: object) -> Any:
    return control(server, "/v1/update_weights", status, path=str(folder), **fields)


@dataclasses.dataclass(frozen=True)
class TorchLike:
    """As much of a torch.Tensor as baton.trainer uses."""

    dtype: str
    shape: tuple[int, ...]
    nbytes: int
    address: int
    is_cuda: bool = False
    owner: object = None

    def get_device(self) -> int:
        return 0

    def data_ptr(self) -> int:
        return self.address

    def contiguous(self) -> "TorchLike":
        return self

    def cpu(self) -> "TorchLike":
        assert not self.is_cuda
        return self


def on_cpu(tensors: Mapping[str, Tensor]) -> dict[str, TorchLike]:
    state = {}
    for name, tensor in tensors.items():
        memory = ctypes.create_string_buffer(tensor.data)
        dtype, address = f"torch.{TORCH_NAMES[tensor.dtype]}", ctypes.addressof(memory)
        state[name] = TorchLike(dtype, tuple(tensor.shape), len(tensor.data), address, owner=memory)
    return state


def hand_over(server: Server, folder: Path, **options: Any) -> dict[str, Any]:
    return Client(server.url).update(on_cpu(read_safetensors(folder / "model.safetensors")), **options)


def hand_over_from_gpu(url: str, folder: Path) -> dict[str, Any]:
    """Like PyTorch, it puts several tensors in one allocation. It frees them as soon as the call returns."""
    cuda = ctypes.CDLL("libcudart.so.13")
    stream = ctypes.c_void_p()
    assert cuda.cudaSetDevice(0) == cuda.cudaStreamCreateWithFlags(ctypes.byref(stream), 1) == 0
    tensors = list(on_cpu(read_safetensors(folder / "model.safetensors")).items())
    state, allocations = {}, []
    for group in (tensors[::2], tensors[1::2]):
        size = ctypes.c_size_t(sum(tensor.nbytes for _, tensor in group))
        device, pinned, offset = ctypes.c_void_p(), ctypes.c_void_p(), 0
        assert cuda.cudaMalloc(ctypes.byref(device), size) == 0
        assert cuda.cudaHostAlloc(ctypes.byref(pinned), size, 0) == 0
        assert device.value and pinned.value
        for name, tensor in group:
            ctypes.memmove(pinned.value + offset, tensor.address, tensor.nbytes)
            state[name] = dataclasses.replace(tensor, address=device.value + offset, is_cuda=True)
            offset += tensor.nbytes
        assert cuda.cudaMemcpyAsync(device, pinned, size, 1, stream) == 0  # the hand-over must wait for it
        allocations.append(device)
    result = Client(url).update(state, version="from-gpu")
    assert not any(cuda.cudaFree(allocation) for allocation in allocations)
    return result


if __name__ == "__main__":
    print(json.dumps(hand_over_from_gpu(sys.argv[1], Path(sys.argv[2]))))
