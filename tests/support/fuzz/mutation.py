"""Seeded damage to bytes, text and JSON values."""

_BYTES = (
    b"\0",
    b"\xff",
    b"\xff\xff\xff\xff",
    b"\x7f\xff\xff\xff",
    b"\0\0\0\0",
    b"\x80",
    b"\xef\xbb\xbf",
    b"\r",
)
_WORDS = (
    *"\"'`\\,;:|#&*!%-{}[]()\n\t ",
    *(
        "null",
        "~",
        "true",
        "-1",
        "0",
        "1e999",
        ".nan",
        "NaN",
        "9" * 30,
        "9" * 5000,
        "0000-00-00",
        "2023-02-30",
    ),
    *(
        "é😀",
        "\u202e",
        "²",
        "٣",
        "&a ",
        "*a",
        "<<: ",
        "!!binary ",
        "!!int ",
        "? ",
        "/*",
        "*/",
        "$$",
        "\\ud800",
    ),
    *("[" * 2000, "x" * 300),
)
_VALUES = (
    None,
    True,
    0,
    -1,
    2**63,
    10**400,
    0.5,
    1e308,
    -1e100,
    "",
    "x",
    "\0",
    "\ud800",
    "9" * 400,
    [],
    [[]],
    {},
)


def damaged_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        # Half of the time near the start, where headers are.
        at = rng.randint(0, min(len(data), rng.choice([40, len(data)])))
        piece, source = rng.choice([*_BYTES, rng.choice(_WORDS).encode()]), rng.randint(0, len(data))
        length, new = rng.choice(
            [
                (1, rng.randbytes(1)),
                (1, bytes(byte ^ 1 << rng.randrange(8) for byte in data[at : at + 1])),
                (len(piece), piece),
                (0, piece),
                (rng.randint(1, 9), b""),
                (0, data[source : source + 20]),
                (len(data) if rng.random() < 0.3 else 0, b""),
            ]
        )
        data[at : at + length] = new
    return bytes(data)


def damaged_text(text, rng):
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, source = rng.randint(0, len(text)), rng.randint(0, len(text))
        word = len(text[at:]) - len(text[at:].lstrip("abcdefghijklmnopqrstuvwxyz0123456789._"))
        new = rng.choice([rng.choice(_WORDS), rng.choice(_WORDS), text[source : source + 12], ""])
        text = text[:at] + new + text[at + rng.choice([0, 1, word, word]) :]
    return text


def damaged_json(value, rng):
    """A copy in which one value, at any depth, is changed, dropped or repeated."""
    if isinstance(value, dict | list) and value and rng.random() < 0.93:
        copy = value.copy()
        key = rng.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
        action = rng.random()
        if action < 0.06:
            del copy[key]
        elif action < 0.12 and isinstance(copy, list):
            copy.append(copy[key])
        else:
            copy[key] = damaged_json(copy[key], rng)
        return copy
    return damaged_text(value, rng) if isinstance(value, str) and rng.random() < 0.6 else rng.choice(_VALUES)
