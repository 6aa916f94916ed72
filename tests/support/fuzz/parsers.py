"""Damaged input for every parser of ours. Each must give a result or an error that is meant for users.

A target sets itself up in a folder, and yields a function that tries one input made from a seeded generator.
"""

import base64
import datetime
import gzip
import io
import json
import random
import socket
import traceback
import zipfile
from collections import Counter
from contextlib import closing, contextmanager, suppress

import numpy as np
import yaml

import hushql
from chunks.store.duck import connect
from chunks.store.home import Home
from gateway.doors.postgres import parameters, values
from gateway.text.statements import split
from hushql.models.model import Model
from policy.errors import HushqlError
from sketches.bitmap import Shape, pack_bits, unpack_bits
from sketches.envelope import to_bytes
from sketches.presto import to_presto
from sketches.sketch import Scheme, flip_bitmap
from sketches.text import count_of, merged_base64
from tests.support import models, postgres, rounds, shop
from tests.support.datasets import AMPLE_BUDGET, make_dataset
from tests.support.files import Reader
from tests.support.fuzz.mutation import damaged_bytes, damaged_json, damaged_text
from tests.support.postgres import frame


@contextmanager
def policies(folder):
    texts = [AMPLE_BUDGET + shop.TABLES + shop.rollups(bounded=True), rounds.POLICY]
    texts.append(AMPLE_BUDGET + models.policy("lost", "tier", table=models.MONTHS))
    documents = [yaml.safe_load(text) for text in texts]

    def attempt(rng):
        if rng.random() < 0.5:
            text = damaged_text(rng.choice(texts), rng)
        else:
            text = yaml.safe_dump(damaged_json(rng.choice(documents), rng))
        Home.create(folder / f"{rng.random()}", text)

    yield attempt


@contextmanager
def data_files(folder):
    columns = "id: text, day: date, amount: 'decimal(9,2)', n: integer, ok: boolean"
    header = ["id", "day", "amount", "n", "ok", "note"]
    rows = [[n, f"2023-01-1{n}", n + 0.25, -n, n > 1, f'a "b", c\n{n}'] for n in range(4)]
    csv = (
        "id,day,amount,n,ok,note\n"
        + '7,2023-01-02,"1,200.50",3,yes,"a ""b""\nc"\n8,2023-01-03,2,4,no,é\n' * 2
    )
    records = [dict(zip(header, row, strict=True)) for row in rows]
    with closing(connect(folder)) as db:
        reader = Reader(folder, db)
        parquet = reader.parquet(**dict(zip(header, zip(*rows, strict=True), strict=True))).read_bytes()
        workbook = reader.xlsx([header, *rows, [5, datetime.date(2023, 1, 1)]]).read_bytes()
        makers = (
            ("t.csv", lambda rng: damaged_text(csv, rng)),
            ("t.csv", lambda rng: damaged_bytes(csv.encode(rng.choice(["utf-8", "utf-16", "cp1252"])), rng)),
            ("t.tsv", lambda rng: damaged_text(csv.replace(",", "\t"), rng)),
            ("t.csv.gz", lambda rng: damaged_bytes(gzip.compress(csv.encode(), mtime=0), rng)),
            ("t.jsonl", lambda rng: "\n".join(map(json.dumps, [*records, damaged_json(records[0], rng)]))),
            ("t.jsonl", lambda rng: damaged_text("\n".join(map(json.dumps, records)), rng)),
            ("t.parquet", lambda rng: damaged_bytes(parquet, rng)),
            ("t.xlsx", lambda rng: _damaged_member(workbook, rng)),
        )

        def attempt(rng):
            name, make = rng.choice(makers)
            options = {"skip_bad_rows": rng.random() < 0.5, "public": rng.random() < 0.3}
            reader.read(make(rng), columns, name=name, **options)

        yield attempt


def _damaged_member(archive, rng):
    if rng.random() < 0.2:
        return damaged_bytes(archive, rng)
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as source, zipfile.ZipFile(out, "w") as copy:
        chosen = rng.choice([*sorted(source.namelist()), *["xl/worksheets/sheet1.xml"] * 9])
        for name in source.namelist():
            text = source.read(name).decode()
            copy.writestr(name, damaged_text(text, rng) if name == chosen else text)
    return out.getvalue()


@contextmanager
def sketch_bytes(folder):
    shape = Shape(4, 8)
    sketch = flip_bitmap(np.arange(shape.bits) % 3 == 0, Scheme(shape), 100)
    forms = [to_bytes(sketch), to_presto(sketch)]
    stored = [pack_bits(np.arange(0, 90_000, step)) for step in (40, 9000)]

    def attempt(rng):
        if rng.random() < 0.2:
            unpack_bits(damaged_bytes(rng.choice(stored), rng))
            return
        text = base64.b64encode(damaged_bytes(rng.choice(forms), rng)).decode()
        text = damaged_text("empty 4 8 1.5", rng) if rng.random() < 0.2 else text
        rng.choice([count_of, merged_base64])(text)

    yield attempt


@contextmanager
def model_files(folder):
    rows = models.customers(40)
    with make_dataset(folder, models.policy("calls", "tier", table="chunks: 2"), customers=rows) as data:
        models.fix_slices(data.path)
        documents = [models.fit(data, "calls")["model"], models.exact(data, "tier", "vote").to_json()]

    def attempt(rng):
        document = rng.choice(documents)
        text = json.dumps(damaged_json(document, rng))
        Model.from_json(text if rng.random() < 0.8 else damaged_text(text, rng)).predict(rows[:3])

    yield attempt


@contextmanager
def shell_statements(folder):
    script = (
        "SELECT 'a;''b', \"c;\" /* d; /* e */ */ FROM t; -- f;\n\\budget\nSELECT $g$;$g$, E'\\';';\nSELECT 1"
    )

    def attempt(rng):
        text = damaged_text(script, rng)
        finished, rest = split(text)
        assert all(statement and statement == statement.strip() for statement in finished)
        assert len("".join(finished) + rest) <= len(text)
        assert split(rest) == ([], rest), "what is unfinished stays so"

    yield attempt


@contextmanager
def postgres_values(folder):
    types = [each for each in vars(values).values() if isinstance(each, values.PgType)]
    texts = ("1", "-2.5e3", "t", "2023-01-02 03:04:05+01", '{1,NULL,"a"}', "infinity")
    binaries = (bytes(1), bytes(4), bytes(8), bytes.fromhex("0001000000000002000c"), bytes([0, 0, 0, 1]) * 7)

    def attempt(rng):
        type, binary = rng.choice(types), rng.random() < 0.5
        raw = (
            damaged_bytes(rng.choice(binaries), rng)
            if binary
            else damaged_text(rng.choice(texts), rng).encode()
        )
        parameters.decode(raw, rng.choice([type, type.array]), binary, rng.random() < 0.5, 1)

    yield attempt


@contextmanager
def postgres_messages(folder):
    """Over loopback, to a server of our own, before and after logging in."""
    statements = ("SELECT $1 + 1", "SET x = 'y'; SHOW x; BEGIN; DEALLOCATE ALL", "SELECT COUNT(*) FROM t")
    policy = "tables: {t: {unit: id, keep_rows: forever}}"
    with make_dataset(folder, policy, t=[{"id": 1}]) as data, postgres.open_door(data) as door:

        def attempt(rng):
            sql = rng.choice(statements)
            frames = [postgres.parse(sql), frame(b"D", b"S", ""), postgres.bind(*[b"1"] * sql.count("$"))]
            frames += [postgres.execute(1), frame(b"C", b"P", ""), postgres.SYNC, frame(b"Q", sql)]
            logged_in = rng.random() < 0.7
            if not logged_in:
                first = b"n,,n=,r=abc"
                frames = [frame(b"", (3 << 16).to_bytes(4), "user", "nobody", "options", "-c a=b", "")]
                frames += [frame(b"p", "SCRAM-SHA-256", len(first).to_bytes(4), first)]
                frames += [frame(b"p", b"c=biws,r=abc,p=AAAA")]
            at = rng.randrange(len(frames))
            kind = frames[at][:1].strip(b"\0")
            body = damaged_bytes(frames[at][len(kind) + 4 :], rng)
            frames[at] = frame(kind, body) if rng.random() < 0.8 else damaged_bytes(frames[at], rng)
            with postgres.BareClient(door) as client, suppress(ConnectionError):
                if logged_in:
                    client.log_in()
                client.socket.sendall(b"".join(frames))
                with suppress(OSError):  # The server may have hung up already.
                    client.socket.shutdown(socket.SHUT_WR)
                errors = [body for kind, body in iter(client.receive, None) if kind == b"E"]
                assert not any(b"CXX000" in error for error in errors), frames[at]

        yield attempt
        with postgres.BareClient(door) as client:
            assert postgres.kinds(client.log_in().send(frame(b"Q", "SELECT 1"))) == "TDCZ"


@contextmanager
def federated_messages(folder):
    """Devices' reports to the leader, and the leader's calls to the partner."""
    with rounds.aggregators(folder) as both:
        both.collect("buttons", [[{"button": "a"}]] * 3)
        calls = [(name, json.loads(call.model_dump_json())) for name, call, _ in both.line.calls]
        current = both.open("pushes", noise="none")
        live = [(name, call | {"round": current.id} if "round" in call else call) for name, call in calls]
        live = [(name, call) for name, call in live if name != "forget"]
        report = rounds.report_of(current, [{"button": "a", "push": 1}])

        def attempt(rng):
            if rng.random() < 0.3:
                [refusal] = both.upload(current, [damaged_bytes(report, rng)])
                both.leader.step(current.id)
                if refusal:
                    raise refusal
                return
            name, call = rng.choice(live)
            text = json.dumps(damaged_json(call, rng)).encode()
            both.line.door.call(name, text if rng.random() < 0.8 else damaged_bytes(text, rng))

        yield attempt


TARGETS = (
    policies,
    data_files,
    sketch_bytes,
    model_files,
    shell_statements,
    postgres_values,
    postgres_messages,
    federated_messages,
)


def fuzz_parser(target, folder, seeds):
    """How many inputs were taken and refused, and a line for each fault."""
    tally, faults = Counter(), []
    with target(folder) as attempt:
        for seed in seeds:
            try:
                attempt(random.Random(seed))
                tally["taken"] += 1
            except (HushqlError, hushql.Error):
                tally["refused"] += 1
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                ours = [each for each in frames if "site-packages" not in each.filename][-1]
                faults.append(f"seed {seed}: {ours.name}, line {ours.lineno}: {repr(error)[:200]}")
    return tally, faults
