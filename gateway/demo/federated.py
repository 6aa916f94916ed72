"""`hushql demo federated`: made-up devices evaluate a classifier, and nobody sees an example."""

import itertools
import socket
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from federated.cheats import CHEATS
from federated.design import Wishes
from gateway.demo.fleet import Fleet, request, running_fleet, send_all
from gateway.doors.classifiers.histogram import Bins, Scores
from gateway.doors.terminal.embedded import Embedded
from gateway.text.tables import tell
from hushql.device import Device
from hushql.device.encoding import encode
from learning.evaluation import auc as exact_auc
from mechanisms.arrays import Bools, Floats
from policy.errors import BadInput

SCORES = Scores("predictions")
BINS = Bins.equal(SCORES.score, 20)
POLICY = f"""\
dataset: fleet
budget: {{epsilon: 10, delta: 1.0e-5}}
seal: {{epsilon: 1, delta: 1.0e-7}}
tables:
  predictions:
    unit: device
    columns:
      score: {{type: double, min: 0, max: 1}}
      label: boolean
rollups:
  quality:
    noise: seal
    bounds: {{COUNT(*): 1}}
    sql: >
      {SCORES.rollup_sql(BINS)}
"""

_FULL_CLIENTS = 20
"""So many devices run the whole client with its state file. The others send the same reports more cheaply."""
_CUT_OFF = 20
"""So many of the drop-outs vanish in the middle of their upload, and the others before it."""
_AT_ONCE = 5000


def sample(count: int, random: np.random.Generator) -> tuple[Floats, Bools]:
    labels = random.random(count) < 0.5
    return np.where(labels, random.beta(4, 2, count), random.beta(2, 4, count)), labels


def run_demo(devices: int, keep: Path | None) -> dict[str, Any]:
    if keep and keep.exists() and (not keep.is_dir() or any(keep.iterdir())):
        raise BadInput(f"{keep} is not an empty folder.", "Choose a new one.")
    dropped, cheats = devices // 10, devices // 100
    scores, labels = sample(devices - dropped - cheats, np.random.default_rng())
    min_batch = min(1000, devices // 2)
    with ExitStack() as stack:
        folder = keep or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hushql-")))
        tell("Starting the leader and the partner...")
        fleet = stack.enter_context(running_fleet(folder, POLICY, "--epsilon", 10, "--min-batch", min_batch))
        opened = fleet.open_round(Wishes("quality", min_batch=min_batch))
        tell(f"{devices:,} devices are reporting: {SCORES.rollup_sql(BINS)}")
        rows = [{"score": s, "label": y} for s, y in zip(scores.tolist(), labels.tolist(), strict=True)]
        _report(fleet, rows, cheats, dropped, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        fleet.leader.close_round(opened.id)
        status = fleet.leader.status(fleet.leader.register.find(opened.id))
        found = SCORES.evaluation(BINS, Embedded(fleet.dataset).query(SCORES.query_sql(BINS)))
    return {
        "devices": devices,
        "dropped": dropped,
        "cheats": cheats,
        "accepted": status["accepted"],
        "rejected": status["rejected"],
        "auc": found.auc.value,
        "exact_auc": exact_auc(scores, labels),
        "auc_interval": found.auc.interval,
        "binning_bound": found.binning_bound,
        "epsilon": status["epsilon"],
    }


def _report(fleet: Fleet, rows: list[dict[str, Any]], cheats: int, dropped: int, scratch: Path) -> None:
    opened, service = fleet.leader.register.find("quality"), fleet.leader_service
    layout, tokens = opened.layout, iter(fleet.enrol(len(rows) + cheats + dropped))
    for number, row in enumerate(rows[:_FULL_CLIENTS]):
        with Device(
            service.url, next(tokens), partner_key=fleet.partner_key, state=scratch / f"{number}.sqlite",
            epsilon=1, tables={SCORES.table: row.keys()}, pad_seconds=0,
        ) as device:  # fmt: skip
            device.contribute({SCORES.table: [row]})
    for _ in range(min(dropped, _CUT_OFF)):
        with socket.create_connection(("127.0.0.1", service.port)) as line:
            line.sendall(request(opened.id, next(tokens), layout.seal(layout.vector([0])))[:-100])
    vectors = itertools.chain(
        (cheat(layout) for cheat in itertools.islice(itertools.cycle(CHEATS.values()), cheats)),
        (layout.vector(encode(opened.config, [row])) for row in rows[_FULL_CLIENTS:]),
    )
    while some := list(itertools.islice(vectors, _AT_ONCE)):
        send_all(service.port, [request(opened.id, next(tokens), layout.seal(vector)) for vector in some])
