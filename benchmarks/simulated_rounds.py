"""A round's opened totals without its encryption: real reports are added up, and get the real noise."""

from collections.abc import Iterable

import numpy as np

from federated.totals import noisy_share
from hushql.device import field
from hushql.device.config import RoundConfig
from hushql.device.encoding import encode
from hushql.device.field import Elements
from hushql.device.sharing import Layout


def with_noise(config: RoundConfig, totals: np.ndarray) -> Elements:
    totals = totals.astype(np.uint64)
    return field.add(noisy_share(config, totals), noisy_share(config, np.zeros_like(totals)))


def opened_totals(config: RoundConfig, kinds: Iterable[tuple[list[dict], int]]) -> Elements:
    """Each kind of device has its rows and its number. They share a report, so it must pick no rows."""
    layout = Layout(config)
    totals = np.zeros(layout.cells, np.int64)
    for rows, devices in kinds:
        cells = np.array([-1 if cell is None else cell for cell in encode(config, rows)])
        totals[(layout.starts + cells)[cells >= 0]] += devices
    return with_noise(config, totals)
