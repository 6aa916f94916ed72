"""`--engine` and `--master`: where the work on rows runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from policy.errors import BadInput

if TYPE_CHECKING:
    from chunks.spark.cluster import Spark
    from chunks.store.home import Home


class EngineName(StrEnum):
    duckdb = "duckdb"
    spark = "spark"


EngineOption = Annotated[EngineName, typer.Option("--engine", help="What does the work on rows.")]
MasterOption = Annotated[
    str | None,
    typer.Option(
        "--master", metavar="URL", help="Spark's master, or sc://HOST:PORT for Connect. Default: local[*]."
    ),
]


def spark_master(engine: EngineName, master: str | None) -> str | None:
    """The URL of the Spark master to use, or None for DuckDB."""
    if engine == EngineName.spark:
        return master or "local[*]"
    if master:
        raise BadInput("--master is for Spark.", "Add --engine spark, or leave --master out.")
    return None


@contextmanager
def spark_for(home: "Home", engine: EngineName, master: str | None) -> Iterator["Spark | None"]:
    if url := spark_master(engine, master):
        from chunks.spark.cluster import start

        with home.scratch() as scratch, start(url, scratch) as spark:
            yield spark
    else:
        yield None
