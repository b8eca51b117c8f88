"""Writing one part, a chunk at a time, without knowing how many samples will come."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rmo_dask.cube.manifest import Part
from rmo_dask.cube.parts import FLOAT
from rmo_dask.cube.schema import UNPLACED, Assay

CHUNK_BYTES = 8_000_000

Put = Callable[[str, bytes | memoryview], None]  # a file's name under `parts`, and its content


def feature_list_hash(features: pd.Index) -> str:
    return _hash("\n".join(features.tolist()).encode())


class PartWriter:
    def __init__(
        self, name: str, assay: Assay, features: pd.Index, layers: tuple[str, ...], put: Put
    ) -> None:
        self.name, self.assay, self.features, self.layers = name, assay, features, layers
        self.samples: list[str] = []
        self._put = put
        self._height = max(1, CHUNK_BYTES // (FLOAT.itemsize * len(features)))
        self._chunks: dict[str, np.ndarray] = {}  # the chunk of each variable that is being filled

    def append(
        self,
        samples: Sequence[str],
        variables: Mapping[str, np.ndarray],
        columns: np.ndarray | None = None,
    ) -> None:
        """Add rows. `columns` says where their features go, if they are not the part's own."""
        done = 0
        while done < len(samples):
            number, filled = divmod(len(self.samples), self._height)
            count = min(self._height - filled, len(samples) - done)
            for name, values in variables.items():
                if not filled:
                    self._chunks[name] = np.empty((self._height, len(self.features)), FLOAT)
                target = self._chunks[name][filled : filled + count]
                if columns is None:
                    target[:] = values[done : done + count]
                else:
                    target[:] = np.nan
                    target[:, columns] = values[done : done + count]
            self.samples.extend(samples[done : done + count])
            done += count
            if filled + count == self._height:
                self._flush(number)

    def finish(self, annotation: pd.DataFrame | None) -> Part:
        number, filled = divmod(len(self.samples), self._height)
        if not number:
            self._height = max(filled, 1)
        for chunk in self._chunks.values():
            chunk[filled : self._height] = np.nan  # Zarr stores the last chunk whole
        self._flush(number)
        files = self._description(annotation)
        for name, content in files.items():
            self._put(f"{self.name}/{name}", content)
        placing = [] if annotation is None else [files[f"{name}/c/0"] for name in UNPLACED]
        return Part(
            name=self.name,
            samples=len(self.samples),
            features=len(self.features),
            chunk_samples=self._height,
            layers=self.layers,
            feature_list=feature_list_hash(self.features),
            annotation=_hash(b"".join(placing)) if placing else "",
        )

    def _flush(self, number: int) -> None:
        for name, chunk in self._chunks.items():
            self._put(f"{self.name}/{name}/c/{number}/0", chunk[: self._height].data.cast("B"))
        self._chunks = {}

    def _description(self, annotation: pd.DataFrame | None) -> dict[str, bytes]:
        """Every file of the group but the values' chunks."""
        import zarr
        from zarr.codecs import BytesCodec, ZstdCodec

        files: dict[str, Any] = {}
        group = zarr.create_group(zarr.storage.MemoryStore(files), zarr_format=3)
        dim = self.assay.dim
        placing = {} if annotation is None else {name: annotation[name] for name in UNPLACED}
        encoding: dict[str, Any] = {"name": "default", "configuration": {"separator": "/"}}
        for name in (self.assay.variable, *self.layers):
            group.create_array(
                name,
                shape=(len(self.samples), len(self.features)),
                chunks=(self._height, len(self.features)),
                dtype=FLOAT,
                fill_value=np.nan,
                serializer=BytesCodec(endian="little"),
                compressors=None,
                chunk_key_encoding=encoding,
                dimension_names=("sample", dim),
                attributes={"coordinates": " ".join(placing)} if placing else {},
            )
        for name, cells in {"sample": self.samples, dim: self.features, **placing}.items():
            column = np.asarray(cells, np.int64 if name == "position" else object)
            array = group.create_array(
                name,
                shape=column.shape,
                chunks=(max(len(column), 1),),
                dtype=np.int64 if name == "position" else str,
                compressors=ZstdCodec(level=1),
                chunk_key_encoding=encoding,
                dimension_names=("sample" if name == "sample" else dim,),
                config={"write_empty_chunks": True},
            )
            array[:] = column
        return {name: content.to_bytes() for name, content in files.items()}


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]
