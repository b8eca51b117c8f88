"""GMT files: on each line a set's name, its description and its genes, between tabs."""

from rmo_dask.readers.text import read_rows
from rmo_dask.runtime.errors import InputError
from rmo_dask.runtime.locations import Location, redact


def read_gmt(file: Location) -> dict[str, list[str]]:
    """Each set's genes."""
    sets: dict[str, list[str]] = {}
    for row in read_rows(file):
        name, genes = row.cells[0], [gene for gene in row.cells[2:] if gene]
        if name.startswith("#") or not genes:
            continue
        if set(sets.setdefault(name, genes)) != set(genes):
            raise InputError(
                f'{redact(file)}, line {row.line}: "{name}" already names another set. Rename one.'
            )
    if not sets:
        raise InputError(
            f"{redact(file)} holds no gene set. Each line of a GMT file has a name, a description "
            "and gene symbols, with tabs between them."
        )
    return sets
