"""Made-up files with the layouts and quirks of the public data sets that the benchmarks read."""

import random

import pandas as pd

from benchmarks.side_by_side.workload import tpch_policy

TPCH_POLICY = "tables:" + tpch_policy().partition("tables:")[2].replace("chunk: month", "chunk: year")
"""For the files of `tpch_files`. It has no budget, and few chunks, to be quick."""
PURCHASES = """
tables:
  purchases:
    unit: customer_id
    time: {column: date, chunk: month, from: 1997-11-01, to: 1998-01-31}
    columns: {customer_id: text, date: date, number_of_cds: integer, dollar_value: "decimal(10,2)"}
rollups:
  sales:
    sql: >
      SELECT number_of_cds >= 3 AS bulk, COUNT(*), SUM(dollar_value), COUNT(DISTINCT customer_id)
      FROM purchases GROUP BY bulk
"""


def purchases(folder, people):
    """Like CDNOW: columns aligned with blanks, zero-padded ids, dates without dashes, and CRLF.

    Everyone buys in November, every second person in December, and every third in January.
    """
    lines = [" customer_id  date number_of_cds  dollar_value"]
    for person in range(1, people + 1):
        for every, month in enumerate((199711, 199712, 199801), 1):
            if person % every == 0:
                cds = 1 + person % 5
                lines.append(f" {person:05} {month}{1 + person % 28:02} {cds:2} {cds * 11.77:7.2f}")
    (folder / "purchases.txt").write_bytes("\r\n".join([*lines, ""]).encode())
    return folder / "purchases.txt"


def subscribers(people):
    """Like Telco: Yes and No for flags, and blank charges for newcomers. Churn follows Contract."""
    draw, rows = random.Random(0), []
    for person in range(people):
        contract = draw.choice(["Month-to-month", "Month-to-month", "One year", "Two year"])
        tenure = person % 73
        chance = (0.97 if contract == "Month-to-month" else 0.17) - tenure / 500
        rows.append(
            {
                "customerID": f"{person:04}-ABCDE",
                "SeniorCitizen": int(draw.random() < 0.2),
                "tenure": tenure,
                "Contract": contract,
                "TotalCharges": f"{tenure * draw.uniform(20, 100):.2f}" if tenure else " ",
                "Churn": "Yes" if draw.random() < chance else "No",
            }
        )
    return pd.DataFrame(rows)


def census(people):
    """Like PUMS: coded columns without an id. The first income is one that R writes as 1e+05."""
    draw, rows = random.Random(0), []
    for _ in range(people):
        age, educ, sex = draw.randint(18, 93), draw.randint(1, 16), draw.randint(0, 1)
        income = max(0, round(200 * age + 3000 * educ - 9000 * sex + draw.gauss(0, 20_000), -2))
        rows.append({"age": age, "sex": sex, "educ": educ, "income": str(int(income)) if rows else "1e+05"})
    return pd.DataFrame(rows)


def claims(folder, people):
    """Like Medicare's: quoted headers, hex ids, dates without dashes, and people who made no claim."""
    draw = random.Random(0)
    lines = {
        "beneficiaries": ['"DESYNPUF_ID","SP_DIABETES"'],
        "claims": ['"DESYNPUF_ID","CLM_ADMSN_DT","CLM_PMT_AMT","CLM_UTLZTN_DAY_CNT","HCPCS_CD_1"'],
    }
    for _ in range(people):
        person, diabetes = f"{draw.getrandbits(64):016X}", draw.randint(1, 2)
        lines["beneficiaries"].append(f"{person},{diabetes}")
        for _ in range(draw.randrange(5 - diabetes)):
            day, paid = f"2009{draw.randint(1, 12):02}12", draw.randint(1, 30) * 1000 // diabetes
            lines["claims"].append(f"{person},{day},{paid}.00,{draw.randint(0, 20)},")
    for table, its_lines in lines.items():
        (folder / f"{table}.csv").write_bytes("\r\n".join([*its_lines, ""]).encode())
    return {table: folder / f"{table}.csv" for table in lines}
