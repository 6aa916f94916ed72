import subprocess
import sys

from tests.support.cli import environment, plant_modules

TASK = """
import pathlib, chunks.spark.cluster as cluster
with cluster.start("local[1]", pathlib.Path.cwd()) as spark:
    print(spark.range(3).mapInArrow(lambda batches: batches, "id long").count())
"""


def test_workers_ignore_the_working_folder(master, tmp_path):
    command = [sys.executable, "-P", "-c", TASK]
    assert subprocess.check_output(command, cwd=plant_modules(tmp_path), env=environment()) == b"3\n"
