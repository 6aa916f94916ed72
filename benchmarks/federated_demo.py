"""The federated demo at full size.

    python benchmarks/federated_demo.py

Exits with 1 unless every cheat is rejected, every honest report is accepted, and the AUC is within 0.005.
"""

import json
import subprocess
import sys

DEMO = ["demo", "federated", "--devices", "20000", "--format", "json"]


def main() -> int:
    printed = subprocess.check_output([sys.executable, "-P", "-m", "gateway.cli", *DEMO], text=True)
    print(printed, end="")
    found = json.loads(printed)
    honest = found["devices"] - found["dropped"] - found["cheats"]
    counted = (found["accepted"], found["rejected"]) == (honest, found["cheats"])
    return int(not (counted and abs(found["auc"] - found["exact_auc"]) <= 0.005))


if __name__ == "__main__":
    sys.exit(main())
