"""Beam's `ModelHandler` as a function that loads a model.

`RunInference` cuts its batches by timing, so its results vary. The handler is called directly.
"""

import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from shardmill.errors import UsageError

# Where Beam's handlers for PyTorch, TensorFlow, scikit-learn, ONNX and XGBoost keep their files.
_PATHS = ("_state_dict_path", "_torch_script_model_path", "_model_uri", "_model_state")
_PYTORCH = "apache_beam.ml.inference.pytorch_inference"


def is_handler(value: object) -> bool:
    """Whether it is a `ModelHandler`. Nobody can have one without having imported its module."""
    base = sys.modules.get("apache_beam.ml.inference.base")
    return base is not None and isinstance(value, base.ModelHandler)


def to_array(value: Any) -> np.ndarray:
    """A result of NumPy, PyTorch, TensorFlow or JAX, as a NumPy array."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        if str(value.dtype) == "torch.bfloat16":  # NumPy has no such type; float32 holds it exactly
            value = value.float()
    return np.asarray(value)


def device_name(device: object) -> str:
    """One spelling for each device. Beam and TensorFlow call CUDA "GPU"."""
    return str(device).lower().replace("gpu", "cuda")


class HandlerLoader:
    """Calling this loads the handler's model, and returns a function of stacked arrays."""

    def __init__(self, handler: Any) -> None:
        self.handler = handler

    def weights(self) -> list[str] | None:
        """The files that one of Beam's own handlers will load."""
        paths = [getattr(each, name, None) for each in self._layers() for name in _PATHS]
        return [str(path) for path in paths if path] or None

    def device(self) -> str | None:
        """Such as "cpu" or "cuda", if the handler says."""
        devices = (getattr(each, "_device", None) for each in self._layers())
        return next((device_name(device) for device in devices if device), None)

    def __call__(self) -> Callable[[Any], Any]:
        wanted = self.device()
        for each in self._layers():
            each.set_environment_vars()
        model = self.handler.load_model()
        if self.device() != wanted:  # Beam's handler for PyTorch only logs this
            raise UsageError(f"RunModel's handler cannot use {wanted}, and took {self.device()}")
        return partial(self._run, model)

    def _layers(self) -> Iterator[Any]:
        """The handler, and those that `with_preprocess_fn` and the like have wrapped."""
        handler = self.handler
        while is_handler(handler):
            yield handler
            handler = getattr(handler, "_base", None)

    def _run(self, model: Any, stacked: Any) -> Any:
        if isinstance(stacked, Mapping):
            rows = zip(*stacked.values(), strict=True)
            examples = [dict(zip(stacked, row, strict=True)) for row in rows]
        else:
            examples = list(stacked)
        for function in self.handler.get_preprocess_fns():
            examples = list(map(function, examples))
        if any(k.__module__ == _PYTORCH for each in self._layers() for k in type(each).__mro__):
            examples = list(map(_to_torch, examples))
        results = list(self.handler.run_inference(examples, model, {}))
        for function in self.handler.get_postprocess_fns():
            results = list(map(function, results))
        results = [getattr(result, "inference", result) for result in results]
        if results and isinstance(results[0], Mapping):
            return {name: np.stack([to_array(r[name]) for r in results]) for name in results[0]}
        return np.stack(list(map(to_array, results)))


def _to_torch(example: Any) -> Any:
    if isinstance(example, Mapping):
        return {name: _to_torch(value) for name, value in example.items()}
    return sys.modules["torch"].as_tensor(example)
