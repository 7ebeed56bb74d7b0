"""Hands a trainer's weights to a `baton serve --dynamic-load-weight` on the same host, with no file between.

    server = Server("http://127.0.0.1:8000")
    server.update(model.state_dict(), version="step-7")

It needs only the standard library, and none of the package's compiled parts.
docs/live-weights.md describes the calls.
"""

import contextlib
import ctypes
import fcntl
import json
import os
import re
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

# PyTorch's names for types, and those of safetensors.
TYPE_NAMES = {
    "float32": "F32",
    "float16": "F16",
    "bfloat16": "BF16",
    "float64": "F64",
    "float8_e4m3fn": "F8_E4M3",
    "int64": "I64",
    "int32": "I32",
    "int16": "I16",
    "int8": "I8",
    "uint8": "U8",
    "bool": "BOOL",
}


class Tensor(Protocol):
    """What is used of a torch.Tensor."""

    @property
    def dtype(self) -> object: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def is_cuda(self) -> bool: ...
    def get_device(self) -> int: ...
    def data_ptr(self) -> int: ...
    def contiguous(self) -> "Tensor": ...
    def cpu(self) -> "Tensor": ...


@runtime_checkable
class Array(Protocol):
    """What is used of a numpy.ndarray."""

    @property
    def dtype(self) -> object: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def nbytes(self) -> int: ...
    def tobytes(self) -> bytes: ...


Weights = Mapping[str, Tensor | Array] | str | os.PathLike[str]


class Refused(Exception):
    """The server did not do what was asked. After a refused update, the old weights go on serving."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{message} (HTTP {status})")
        self.status = status


def _describe(name: str, tensor: Tensor | Array) -> dict[str, Any]:
    if not hasattr(tensor, "dtype"):
        raise TypeError(
            f"{name} is of type {type(tensor).__name__}; expected a torch tensor or a numpy array"
        )
    dtype = str(tensor.dtype).removeprefix("torch.")
    if dtype not in TYPE_NAMES:
        raise TypeError(f"{name} has the type {dtype}; expected one of {', '.join(TYPE_NAMES)}")
    if not isinstance(tensor, Array) and tensor.nbytes and not tensor.data_ptr():
        raise TypeError(f"{name} has no memory of its own; of a DTensor, pass full_tensor()")
    return {"dtype": TYPE_NAMES[dtype], "shape": list(tensor.shape)}


def _write_shared_memory(state: Mapping[str, Tensor | Array]) -> int:
    """A memfd with the tensors as a safetensors file. It is sealed, so the server keeps it with no copy."""
    entries, end = {}, 0
    for name, tensor in state.items():
        entries[name] = {**_describe(name, tensor), "data_offsets": [end, end := end + tensor.nbytes]}
    header = json.dumps(entries).encode()
    memory = os.memfd_create("baton-weights", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    try:
        with open(memory, "wb", closefd=False) as file:
            file.write(len(header).to_bytes(8, "little") + header)
            for tensor in state.values():
                if isinstance(tensor, Array):
                    file.write(tensor.tobytes())
                else:
                    dense = tensor.cpu().contiguous()
                    file.write((ctypes.c_char * dense.nbytes).from_address(dense.data_ptr()))
        fcntl.fcntl(memory, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE | fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW)
    except BaseException:
        os.close(memory)
        raise
    return memory


class _Cuda:
    """The CUDA runtime that this process has loaded already. It must be of 12.5 or later."""

    def __init__(self) -> None:
        library = re.search(r"/\S*/libcudart\S*\.so\S*", Path("/proc/self/maps").read_text())
        if not library:
            raise RuntimeError("this process has not loaded libcudart; pass the tensors on the CPU")
        self._runtime = ctypes.CDLL(library[0])
        function, name = ctypes.c_void_p(), b"cuMemGetAddressRange"
        self._call(
            "cudaGetDriverEntryPointByVersion", name, ctypes.byref(function), 3020, ctypes.c_uint64(), None
        )
        prototype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint64)
        self._range_of = prototype(function.value or 0)

    def _call(self, name: str, *arguments: object) -> None:
        if code := getattr(self._runtime, name)(*arguments):
            self._runtime.cudaGetLastError()
            raise RuntimeError(
                f"{name} failed with error {code}. Only memory from cudaMalloc can be shared, which rules out"
                " PyTorch's expandable_segments; such tensors can be passed on the CPU"
            )

    def share(self, tensor: Tensor) -> dict[str, Any]:
        """Also waits for the work on the tensor's GPU, which the server could not."""
        if tensor.nbytes == 0:
            return {"handle": "00" * 64, "offset": 0, "bytes": 0}
        before, base, size = ctypes.c_int(), ctypes.c_uint64(), ctypes.c_size_t()
        handle = ctypes.create_string_buffer(64)
        self._call("cudaGetDevice", ctypes.byref(before))
        self._call("cudaSetDevice", tensor.get_device())
        try:
            self._call("cudaDeviceSynchronize")
            if code := self._range_of(ctypes.byref(base), ctypes.byref(size), tensor.data_ptr()):
                raise RuntimeError(f"cuMemGetAddressRange failed with error {code}")
            self._call("cudaIpcGetMemHandle", handle, ctypes.c_void_p(base.value))
        finally:
            self._call("cudaSetDevice", before)
        return {"handle": handle.raw.hex(), "offset": tensor.data_ptr() - base.value, "bytes": tensor.nbytes}


@contextlib.contextmanager
def offer(weights: Weights) -> Iterator[dict[str, Any]]:
    """The field of /v1/update_weights that tells where `weights` are. It holds until the block ends."""
    if not isinstance(weights, Mapping):
        yield {"path": os.path.abspath(weights)}
        return
    on_gpu: dict[str, Any] = {name: t for name, t in weights.items() if getattr(t, "is_cuda", False)}
    if weights and len(on_gpu) == len(weights):
        cuda = _Cuda()
        dense = {name: tensor.contiguous() for name, tensor in on_gpu.items()}
        yield {"cuda_ipc": [{"name": n, **_describe(n, t), **cuda.share(t)} for n, t in dense.items()]}
        return
    memory = _write_shared_memory(weights)
    try:
        yield {"shared_memory": {"pid": os.getpid(), "fd": memory}}
    finally:
        os.close(memory)


class Server:
    """Each call returns once it has taken effect, or raises Refused. `api_key` is one of the server's."""

    def __init__(
        self, url: str = "http://127.0.0.1:8000", timeout: float = 3600, *, api_key: str | None = None
    ) -> None:
        self._url, self._timeout, self._api_key = url.rstrip("/"), timeout, api_key
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(self, path: str, **fields: object) -> Any:
        """Any route, such as /v1/completions or /v1/sleep."""
        return self._send(path, fields)

    def update(
        self,
        weights: Weights,
        version: str | None = None,
        mode: Literal["drain", "restart"] = "drain",
        in_place: bool = False,
    ) -> dict[str, Any]:
        """Takes a whole state dict, or a checkpoint's folder. The tensors are the caller's again afterwards.

        They go by CUDA IPC if all are on GPUs, and otherwise through shared memory.
        """
        fields = {"version": version, "mode": mode, "in_place": in_place}
        with offer(weights) as source:
            reply = self._send("/v1/update_weights", fields | source)
        return dict(reply["result"])

    def _send(self, route: str, fields: Mapping[str, object]) -> Any:
        request = urllib.request.Request(
            self._url + route, json.dumps(fields).encode(), {"Content-Type": "application/json"}
        )
        if self._api_key:
            request.add_unredirected_header("Authorization", f"Bearer {self._api_key}")
        try:
            with self._opener.open(request, timeout=self._timeout) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            with error:
                raise Refused(error.code, json.load(error)["error"]["message"]) from None
