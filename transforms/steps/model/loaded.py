"""The models that a worker process has loaded, and the threads that they may use."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from threadpoolctl import ThreadpoolController

from shardmill.errors import UsageError
from transforms.steps.model import cuda

_MAX_MODELS = 8  # a Dask worker or a notebook's kernel outlives many pipelines

# One call at a time in a process: few models are thread-safe, and the limits are process-wide.
_lock = threading.RLock()
_models: dict[str, "LoadedModel"] = {}


class LoadedModel:
    """A model that runs on a fixed number of threads, since that number can change its rounding."""

    def __init__(self, load: Callable[[], Any], device: str, threads: int) -> None:
        self._device, self._threads, self._has_run = device, threads, False
        if device.startswith("cuda"):  # some cuBLAS releases are deterministic only with this
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        with _tensorflow_threads(threads), self._no_undeclared_gpu():
            self._model = load()
        if not callable(self._model):
            raise UsageError(
                f"RunModel's `load` must return a callable, not {type(self._model).__name__}"
            )
        if device.startswith("cuda") and not cuda.is_in_use():
            raise UsageError(
                f"RunModel has device={device!r}, but `load` has put nothing on a GPU. Move the "
                'model there in `load`, or give device="cpu".'
            )
        torch = sys.modules.get("torch")
        if torch and isinstance(self._model, torch.nn.Module):
            raise UsageError(
                "RunModel gives NumPy arrays, so `load` cannot return a PyTorch module. Return "
                "`lambda x: module(torch.from_numpy(x))`, after `module.eval()`."
            )
        self._pools = ThreadpoolController()  # it finds the libraries that are loaded by now

    def __call__(self, inputs: Any) -> Any:
        with (
            _lock,
            nullcontext() if self._has_run else self._no_undeclared_gpu(),
            _torch_settings(self._threads),
            _deterministic_torch() if self._device != "cpu" else nullcontext(),
            self._pools.limit(limits=self._threads),
        ):
            result = self._model(inputs)
        self._has_run = True
        return result

    @contextmanager
    def _no_undeclared_gpu(self) -> Iterator[None]:
        was_in_use = cuda.is_in_use()
        yield
        if self._device == "cpu" and cuda.is_in_use() and not was_in_use:
            raise UsageError(
                'RunModel has device="cpu", but its model uses a GPU. Give device="cuda", or hide '
                'the GPU with CUDA_VISIBLE_DEVICES="".'
            )


def model_for(key: str, load: Callable[[], LoadedModel]) -> LoadedModel:
    """This process's model for `key`, which is loaded the first time."""
    with _lock:
        _models[key] = model = _models.pop(key, None) or load()
        if len(_models) > _MAX_MODELS:
            del _models[next(iter(_models))]
        return model


@contextmanager
def _torch_settings(threads: int) -> Iterator[None]:
    if (torch := sys.modules.get("torch")) is None:
        yield
        return
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.no_grad():
            yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def _deterministic_torch() -> Iterator[None]:
    """On a GPU, PyTorch may otherwise choose kernels by timing, or add up in any order."""
    if (torch := sys.modules.get("torch")) is None:
        yield
        return
    cudnn, was_on = torch.backends.cudnn, torch.are_deterministic_algorithms_enabled()
    benchmark, cudnn.benchmark = cudnn.benchmark, False
    if not was_on:
        torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        cudnn.benchmark = benchmark
        if not was_on:
            torch.use_deterministic_algorithms(False)


@contextmanager
def _tensorflow_threads(threads: int) -> Iterator[None]:
    """TensorFlow reads these once, at its first operation."""
    names = [n for n in ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS") if n not in os.environ]
    os.environ.update(dict.fromkeys(names, str(threads)))
    try:
        yield
    finally:
        for name in names:
            os.environ.pop(name, None)
