"""Damaged files give sound batches or an InputError that names them, in little memory."""

import gzip
import io
import random
import tracemalloc

import numpy as np
import pytest

from rmo_dask.runtime.errors import InputError
from tests.readers.test_folders import FILES, tar_of, zip_of
from tests.tables import batches_of, betas, counts, saved, series_matrix, tsv

BETAS = betas(12, prefix="GSM")
PIECES = (
    *(b"\t", b",", b";", b" ", b"\n", b"\r", b'"', b"\0", b"\xff", b"-", b"%", b"!", b"#", b"."),
    *(b"1e999", b"inf", b"cg00000037", b"hsa-mir-1", b"Detection Pval", b"label", b"sample"),
    *(b"9" * 400, b"\t" * 50, "²".encode(), b"\xff\xff\xff\x7f"),
)


def written(write):
    content = io.BytesIO()
    write(content)
    return content.getvalue()


SEEDS = {
    "matrix": tsv(BETAS).encode(),
    "one sample": tsv(BETAS[["GSM1"]], header=False).encode(),
    "samples in rows": BETAS.T.assign(label="lung").to_csv().encode(),
    "counts": tsv(counts(12), sep=";").encode("utf-16"),
    "series": series_matrix(BETAS, ["a: 1", "a: 2", "b: 3"]).encode(),
    "signals": b"ID_REF,A.Signal_A,A.Signal_B,Detection Pval\ncg1,900,120,0\ncg2,50,700,0.2\n",
    "report": b"[Header]\nTargetID\tA.AVG_Beta\t\nAATK_E63_R\t0.5\t\nABL1_P53_F\t0.7\t\n",
    "isoforms": b"miRNA_ID\tisoform_coords\tread_count\treads_per_million_miRNA_mapped\n"
    b"hsa-mir-1\tchr1:1-2\t4\t1.5\nhsa-mir-1\tchr1:1-3\t8\t3.0\n",
    "gzip": gzip.compress(tsv(BETAS).encode(), mtime=0),
    "parquet": written(BETAS.to_parquet),
    "workbook": written(lambda file: BETAS.to_excel(file, engine="openpyxl")),
    "tar": tar_of(FILES),
    "zip": zip_of(FILES),
}


def damaged(content, chance):
    content = bytearray(content)
    for _ in range(chance.randint(1, 4)):
        at = int(len(content) * chance.random() ** chance.choice([1, 3]))
        piece = chance.choice([*PIECES, b"", chance.randbytes(2), content[: chance.randint(0, 60)]])
        content[at : at + chance.choice([0, 1, 9, 40, len(piece), len(piece)])] = piece
    return bytes(content[: chance.randint(0, len(content))] if chance.random() < 0.1 else content)


def check(path):
    try:
        batches = batches_of(path)
    except InputError as error:
        assert path.name in str(error)
        return
    for batch in batches:
        assert batch.values.shape == (len(batch.samples), len(batch.features))
        assert batch.values.dtype == np.float32 and not np.isinf(batch.values).any()
        assert batch.features.is_unique and batch.samples.index.is_unique


@pytest.mark.parametrize("kind", SEEDS)
def test_damage_gives_a_sound_batch_or_a_refusal(tmp_path, kind):
    assert batches_of(saved(tmp_path / "whole.txt", SEEDS[kind]))
    for seed in range(60):
        check(saved(tmp_path / f"{seed}.txt", damaged(SEEDS[kind], random.Random(seed))))


def test_a_wide_header_over_many_empty_lines_allocates_little(tmp_path):
    path = saved(tmp_path / "a.tsv", tsv(betas(5, 300)) + "\n" * 1_000_000)
    tracemalloc.start()
    check(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
