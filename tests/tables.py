"""Small tables to read, and what was read as a probes × samples frame."""

import numpy as np
import pandas as pd

from rmo_dask.readers.files import read_files
from rmo_dask.readers.options import ReadOptions


def betas(probes=60, samples=3, seed=0, prefix="S"):
    random = np.random.default_rng(seed)
    values = random.beta(0.4, 0.4, (probes, samples)).round(5)
    values[random.random(values.shape) < 0.1] = np.nan
    ids = pd.Index([f"cg{number * 37:08d}" for number in range(probes)], name="probe")
    return pd.DataFrame(values, ids, [f"{prefix}{number + 1}" for number in range(samples)])


def counts(mirnas=120, samples=3):
    values = np.random.default_rng(0).lognormal(3, 4, (mirnas, samples)).astype(int)
    ids = pd.Index([f"hsa-mir-{number + 1}" for number in range(mirnas)], name="miRNA_ID")
    return pd.DataFrame(values, ids, [f"S{number + 1}" for number in range(samples)])


def tsv(frame, **options):
    return frame.to_csv(**{"sep": "\t", "na_rep": "NA", **options})


def series_matrix(frame, *characteristics):
    def row(heading, cells):
        return "\t".join([heading, *(f'"{cell}"' for cell in cells)]) + "\n"

    return (
        row("!Series_geo_accession", ["GSE1"])
        + row("!Series_supplementary_file", ["ftp://example.org/GSE1_RAW.tar"])
        + row("!Sample_title", [f"case {number + 1}" for number in range(frame.shape[1])])
        + row("!Sample_geo_accession", frame.columns)
        + "".join(row("!Sample_characteristics_ch1", cells) for cells in characteristics)
        + "!series_matrix_table_begin\n"
        + tsv(frame, index_label="ID_REF", na_rep="null")
        + "!series_matrix_table_end\n"
    )


def saved(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def batches_of(*paths, on_error=None, **options):
    return list(read_files(paths, ReadOptions(**options), on_error=on_error))


def batch_of(path, **options):
    (batch,) = batches_of(path, **options)
    return batch


def frame_of(path, **options):
    batches = batches_of(path, **options)
    return pd.concat(
        [pd.DataFrame(b.values.T, b.features, b.samples.index) for b in batches], axis=1
    )


def assert_same(found, expected, rtol=2e-6):
    assert found.columns.tolist() == expected.columns.tolist()
    assert found.index.tolist() == expected.index.tolist()
    np.testing.assert_allclose(found.to_numpy(), expected.to_numpy(float), rtol=rtol)
