"""Make up a shop's customers and orders. The seed fixes this data only; noise never has one."""

from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from policy.errors import BadInput

CUSTOMERS = 40_000


@dataclass(frozen=True)
class Shop:
    policy: Path
    tables: dict[str, Path]
    orders: int

    def paths(self) -> list[Path]:
        return [self.policy, *self.tables.values()]


def write_shop(folder: Path, customers: int = CUSTOMERS) -> Shop:
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise BadInput(f"{folder} is not empty.", "Choose a new or empty folder.")
    tables = _make_up(customers)
    files = {name: folder / f"{name}.csv" for name in tables}
    for name, table in tables.items():
        csv.write_csv(table, str(files[name]))
    policy = folder / "shop.yaml"
    policy.write_bytes(resources.files("gateway.demo").joinpath(policy.name).read_bytes())
    return Shop(policy, files, len(tables["orders"]))


def _make_up(customers: int) -> dict[str, pa.Table]:
    random = np.random.default_rng(2024)
    ids = pa.array([f"C{number:05}" for number in range(customers)])
    people = {
        "customer_id": ids,
        "email": [f"c{number}@example.com" for number in range(customers)],
        "region": random.choice(["north", "east", "south", "west"], customers, p=[0.35, 0.3, 0.2, 0.15]),
    }

    # Most people order once or twice and a few often, which is what makes clipping matter.
    buyer = np.repeat(np.arange(customers), random.geometric(0.4, customers))
    channel = random.choice(3, len(buyer), p=[0.5, 0.3, 0.2])
    items = 1 + random.poisson(np.array([1.0, 0.5, 2.0])[channel])
    day = (366 * random.random(len(buyer)) ** 0.8).astype("timedelta64[D]")  # Sales grow through the year.
    orders = {
        "customer_id": ids.take(buyer),
        "ordered_on": np.datetime64("2024-01-01") + day,
        "channel": np.array(["web", "app", "store"])[channel],
        "items": items,
        "amount": np.round(items * random.lognormal(2.8, 0.4, len(buyer)), 2),
    }
    return {"customers": pa.table(people), "orders": pa.table(orders)}
