"""Makes inputs: random bytes hardly get past a parser's first check, so good ones are spoilt."""

import asyncio
from itertools import pairwise

_EDGES = (b"\0", b"\1", b"\2", b"\x7f", b"\x80", b"\xff", b"\xff" * 4, bytes(4), b"\r\n", b" ")


def size(rng, most):
    """Small ones are as likely as large ones, and so are the very ends."""
    return rng.choice([0, most, *(int((most + 1) ** rng.random()) for _ in range(6))])


def mutated(rng, data, words=()):
    """With a few changes, which may put in one of the format's `words`."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 3, 8])):
        at, other = rng.randint(0, len(data)), rng.randint(0, len(data))
        word = rng.choice(rng.choice([_EDGES, words or _EDGES, words or [rng.randbytes(2)]]))
        match rng.randrange(8):
            case 0 if at < len(data):
                data[at] ^= 1 << rng.randrange(8)
            case 1:
                del data[at : at + size(rng, 16)]
            case 2:
                del data[max(at, other) :]
            case 3:
                data[at:at] = data[other : other + size(rng, 64)]
            case 4:
                data[at : at + len(word)] = word
            case 5:
                data[at:at] = word * size(rng, 300)
            case _:
                data[at:at] = word
    return bytes(data)


def pieces(rng, data):
    """As a network might deliver it. None is empty."""
    cuts = {rng.randint(0, len(data)) for _ in range(size(rng, 40))}
    cuts |= {max(len(data) - back, 0) for back in range(4) if rng.random() < 0.3}
    return [data[start:end] for start, end in pairwise(sorted({0, len(data), *cuts}))]


async def stream(chunks):
    for chunk in chunks:
        yield chunk


async def feed(reader, chunks):
    """Whoever reads gets a turn after each."""
    for chunk in chunks:
        reader.feed_data(chunk)
        await asyncio.sleep(0)
    reader.feed_eof()
