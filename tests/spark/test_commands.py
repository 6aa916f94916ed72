"""`--engine spark` through real `hushql` processes, with a master of their own and through Spark Connect."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

import hushql
from chunks.store.home import Home
from tests.support.cli import COMMAND, environment, serving
from tests.support.spark import OPEN_SHOP, shop_sources

BY_SHOP = "SELECT region, COUNT(*) FROM visits JOIN shops ON shop = name GROUP BY 1"
BY_PAGE = "SELECT page, COUNT(*) FROM visits WHERE day >= '2024-02-01' GROUP BY 1"


def run(*arguments):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, env=environment())


def succeed(*arguments):
    done = run(*arguments)
    assert done.returncode == 0, done.stderr
    said = (done.stdout + done.stderr).replace("Warning: model returning leaves out", "")  # An unknown shop.
    assert not re.search("WARN|Warning|Traceback|Exception", said), said
    return done


def free_port():
    with closing(socket.create_server(("127.0.0.1", 0))) as listener:
        return listener.getsockname()[1]


def connect_server(folder):
    import pyspark

    port, spark_home = free_port(), Path(pyspark.__file__).parent
    settings = {"master": "local[2]", "ui.enabled": "false", "sql.shuffle.partitions": 3}
    settings |= {"connect.grpc.binding.address": "127.0.0.1", "connect.grpc.binding.port": port}
    command = [spark_home / "bin/spark-submit", *(f"--conf=spark.{k}={v}" for k, v in settings.items())]
    command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
    env = environment(SPARK_HOME=str(spark_home), SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    with (
        (folder / "log").open("wb") as log,
        subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log, process_group=0) as server,
    ):
        try:
            while not is_listening(port):
                assert server.poll() is None, (folder / "log").read_text()
                time.sleep(0.2)
            yield f"sc://127.0.0.1:{port}"
        finally:
            os.killpg(server.pid, signal.SIGTERM)


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(params=["classic", "connect"])
def flags(request, master, tmp_path_factory):
    urls = connect_server(tmp_path_factory.mktemp("connect")) if request.param == "connect" else ["local[2]"]
    for url in urls:
        yield ["--engine", "spark", "--master", url]


def test_ingest_seal_query_and_serve(tmp_path, flags):
    home = Home.create(tmp_path / "home", OPEN_SHOP).path
    sources = [f"{table}={file}" for table, file in shop_sources(tmp_path)]
    assert "read 3,000 rows" in succeed("ingest", home, *sources, *flags).stdout
    assert "before 2024-02-01 is sealed" in succeed("seal", home, "--before", "2024-02-01", *flags).stdout

    def rows(sql, *more):
        return json.loads(succeed("query", home, sql, "--format", "json", "--fresh", *more).stdout)["rows"]

    north = (tmp_path / "visits.csv").read_text(encoding="utf-8").count(",north,")
    assert dict(rows(BY_SHOP, *flags))["up"] == pytest.approx(north, rel=0.1)
    token = succeed("analyst", "add", home, "ann", "--epsilon", "1000000", "--delta", "0.1").stdout.strip()
    with serving(home, *flags) as url, hushql.connect(url, token=token) as db:
        assert len(db.query(BY_PAGE).rows) == 40
        with pytest.raises(hushql.Error, match="UPPER is not supported on Spark"):
            db.query(BY_PAGE.replace("SELECT page", "SELECT upper(page)"))
    assert not list((home / "tmp").iterdir())


@pytest.mark.parametrize("url", ["nonsense", "sc://127.0.0.1:{}"])
def test_a_master_that_cannot_be_reached(tmp_path, master, url):
    home = Home.create(tmp_path / "home", OPEN_SHOP).path
    done = run("seal", home, "--engine", "spark", "--master", url.format(free_port()))
    assert done.returncode == 2
    assert "Cannot start Spark at" in done.stderr and "Give --master as" in done.stderr
    assert "Traceback" not in done.stderr
