"""The batches of Opus's RDO-VAE."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from shardmill.errors import UsageError
from shardmill.loading.dataset import Dataset
from shardmill.rates import Rates
from shardmill.recorded import steps_by_class
from shardmill.rows import Rows
from shardmill.schema import Column
from shardmill.views.view import View

_PARTS = ("features", "rate_lambda", "q_ids")


class RateTargets(View):
    """Vocoder features with random rate targets, which are new in each epoch.

    Takes `features` (T, D). Gives a tuple of `features`, `rate_lambda` float32 (T / enc_stride,)
    and `q_ids` int64 (T / enc_stride,).

    Args:
        dataset: A split that `vocoder-features` built.
        **settings: `quant_levels`, `enc_stride`, `lambda_min`, `lambda_max` and `seed`. They
            default to those that the dataset was built with.

    Example:
        >>> for features, rate_lambda, q_ids in RateTargets(shardmill.load("out")).batches(32):
        ...     train(features, rate_lambda, q_ids)
    """

    _is_random = True

    def __init__(self, dataset: Dataset, **settings: Any) -> None:
        defaults = asdict(Rates())
        if unknown := settings.keys() - defaults.keys():
            raise UsageError(
                f"RateTargets has no setting {min(unknown)}; it has {', '.join(defaults)}"
            )
        built = steps_by_class(dataset.settings).get("DrawRateTargets", {})
        settings = {name: built.get(name, value) for name, value in defaults.items()} | settings
        super().__init__(dataset, ["features"], **settings)
        self._rates = Rates(**settings)
        shape = (self._rates.check(next(iter(self.schema["features"].shape), None)),)
        targets = {"rate_lambda": Column("float32", shape), "q_ids": Column("int64", shape)}
        self.schema = {**self.schema, **targets}

    def _prepare(self, rows: Rows, positions: np.ndarray, epoch: int) -> Rows:
        length = len(rows.columns["features"][0])
        return rows.with_columns(**self._rates.sample(rows.source, rows.offset, length, epoch))

    def _structure(self, columns: Mapping[str, Any]) -> tuple[Any, ...]:
        return tuple(columns[name] for name in _PARTS)
