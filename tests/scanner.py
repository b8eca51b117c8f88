"""Simulated manifests, IDAT files and pileups."""

import gzip
import struct

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv


def simulate_manifest(probes, *, type_one=0.28, seed=0, suffixed=False):
    """A probe table in the pinned layout. With `suffixed`, every 200th CpG has a replicate."""
    rng = np.random.default_rng(seed)
    numbers = np.arange(probes)
    ids = [f"cg{number:08d}" for number in numbers]
    if suffixed:
        ids = [
            f"cg{n - 1:08d}_TC22" if n % 200 == 1 else f"cg{n:08d}_TC21" for n in numbers.tolist()
        ]
    two_beads = rng.random(probes) < type_one
    addresses = 10_600_000 + 30 * rng.permutation(2 * probes).reshape(2, probes)
    return pd.DataFrame(
        {
            "probe_id": ids,
            "type": np.where(two_beads, "I", "II"),
            "channel": np.where(two_beads, rng.choice(["Grn", "Red"], probes), ""),
            "address_a": addresses[0],
            "address_b": pd.Series(addresses[1], dtype="Int64").where(two_beads),
            "start": 1000 + 1000 * (numbers // 22),
            "chromosome": numbers % 22 + 1,
        }
    )


def scan(manifest, methylated, unmethylated, *, addresses=None, seed=0):
    """Addresses and their green and red means, padded with controls to `addresses` in all.

    The background is uniform on 100 to 299.
    """
    rng = np.random.default_rng(seed)
    a = manifest["address_a"].to_numpy(np.int64)
    b = manifest["address_b"].fillna(-1).to_numpy(np.int64)
    channel = manifest["channel"].fillna("").to_numpy()
    used = np.concatenate([a, b[b > 0]])
    listed = np.sort(
        np.concatenate([used, used.max() + 1 + np.arange((addresses or 0) - len(used))])
    )
    means = {colour: rng.integers(100, 300, len(listed)) for colour in ("Grn", "Red")}
    at_a, at_b = np.searchsorted(listed, a), np.searchsorted(listed, b)
    means["Grn"][at_a[b < 0]] = methylated[b < 0]
    means["Red"][at_a[b < 0]] = unmethylated[b < 0]
    for colour, values in means.items():
        own = channel == colour
        values[at_a[own]], values[at_b[own]] = unmethylated[own], methylated[own]
    return listed, means


def idat_bytes(addresses, means, *, beads=None, slide="200144450018", well="R01C01", version=3):
    count = len(addresses)
    rng = np.random.default_rng(0)
    fields = {
        1000: struct.pack("<i", count),
        102: np.asarray(addresses, "<i4").tobytes(),
        103: rng.integers(20, 900, count).astype("<u2").tobytes(),
        104: np.asarray(means, "<u2").tobytes(),
        107: np.asarray(rng.integers(5, 25, count) if beads is None else beads, "u1").tobytes(),
        200: struct.pack("<i", count) + np.asarray(addresses, "<i4").tobytes(),
        **{
            code: bytes([len(text)]) + text.encode()
            for code, text in {402: slide, 403: "BeadChip 8x5", 404: well}.items()
        },
    }
    offsets = 16 + 10 * len(fields) + np.cumsum([0, *map(len, fields.values())])
    table = b"".join(struct.pack("<Hq", *pair) for pair in zip(fields, offsets, strict=False))
    return b"IDAT" + struct.pack("<qi", version, len(fields)) + table + b"".join(fields.values())


def write_pair(folder, name, addresses, means, *, zipped=False, **fields):
    """Returns the green file."""
    for colour in ("Red", "Grn"):
        content = idat_bytes(addresses, means[colour], **fields)
        path = folder / f"{name}_{colour}.idat{'.gz' if zipped else ''}"
        path.write_bytes(gzip.compress(content, 1) if zipped else content)
    return path


def pileup_rows(chromosome, start, strand, reads, modified, code="m"):
    """modkit's 18 columns."""
    rows = pd.DataFrame({0: chromosome, 1: start, 2: start + 1, 3: code, 4: reads, 5: strand})
    percent = np.round(100 * modified / np.maximum(reads, 1), 2)
    rest = [start, start + 1, "255,0,0", reads, percent, modified, reads - modified, 0, 0, 0, 0, 0]
    for at, column in enumerate(rest, 6):
        rows[at] = column
    return rows[rows[4] > 0]


def resample_as_reads(betas, annotation, depth, rng):
    """A pileup of a real array: Poisson reads on each strand, each methylated with its beta."""
    placed = annotation.reindex(betas.dropna().index).dropna()
    chromosome = ("chr" + placed["chromosome"]).to_numpy()
    strands = []
    for shift, strand in enumerate("+-"):
        reads = rng.poisson(depth / 2, len(placed))
        modified = rng.binomial(reads, betas[placed.index].clip(0, 1))
        start = placed["position"].to_numpy(np.int64) + shift
        strands.append(pileup_rows(chromosome, start, strand, reads, modified))
    return pd.concat(strands).sort_values([0, 1])


def write_pileup(rows, path):
    layout = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    csv.write_csv(
        pa.Table.from_pandas(rows.rename(columns=str), preserve_index=False), path, layout
    )
    return path


def mutations(content, count, *, within=None):
    """Seeded damage: cuts, and bytes that are changed, dropped or put in."""
    rng = np.random.default_rng(1)
    pieces = [b"", b",", b"\t", b"\n", b'"', b"\0", b"\xff\xff\xff\x7f", b"-", b"9" * 30, b"1e999"]
    for _ in range(count):
        damaged = content
        for _ in range(rng.integers(1, 4)):
            at = rng.integers(min(within or len(damaged), len(damaged)) + 1)
            piece = pieces[rng.integers(len(pieces))] if rng.random() < 0.7 else rng.bytes(2)
            skipped = [len(piece), len(piece), 0, 1, 9, len(damaged)][rng.integers(6)]
            damaged = damaged[:at] + piece + damaged[at + skipped :]
        yield damaged
