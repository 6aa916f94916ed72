"""The hushql client: differentially private SQL from Python, with a PEP 249 interface.

with hushql.connect("http://127.0.0.1:8000", token=token) as db:
    answer = db.query("SELECT COUNT(*) FROM purchases", epsilon=0.5)
"""

from hushql.answer import Answer
from hushql.connection import Connection, connect
from hushql.cursor import Cursor
from hushql.errors import (
    BudgetExhausted,
    DatabaseError,
    DataError,
    Error,
    IntegrityError,
    InterfaceError,
    InternalError,
    NotSupportedError,
    OperationalError,
    ProgrammingError,
    RateLimited,
    Refused,
    TooLarge,
    Unauthorized,
    Warning,
)
from hushql.models import load_model
from hushql.types import (
    BINARY,
    DATETIME,
    NUMBER,
    ROWID,
    STRING,
    Binary,
    Date,
    DateFromTicks,
    Time,
    TimeFromTicks,
    Timestamp,
    TimestampFromTicks,
)

__version__ = "0.4.0"

apilevel = "2.0"
threadsafety = 2
paramstyle = "qmark"

__all__ = [
    "BINARY",
    "DATETIME",
    "NUMBER",
    "ROWID",
    "STRING",
    "Answer",
    "Binary",
    "BudgetExhausted",
    "Connection",
    "Cursor",
    "DataError",
    "DatabaseError",
    "Date",
    "DateFromTicks",
    "Error",
    "IntegrityError",
    "InterfaceError",
    "InternalError",
    "NotSupportedError",
    "OperationalError",
    "ProgrammingError",
    "RateLimited",
    "Refused",
    "Time",
    "TimeFromTicks",
    "Timestamp",
    "TimestampFromTicks",
    "TooLarge",
    "Unauthorized",
    "Warning",
    "apilevel",
    "connect",
    "load_model",
    "paramstyle",
    "threadsafety",
]
