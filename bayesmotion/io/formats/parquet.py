"""Parquet: a table whose columns have the same roles as those of delimited text."""

from dataclasses import replace
from pathlib import Path

from bayesmotion.io.formats.common import ReadOptions, library_errors
from bayesmotion.io.formats.delimited import without_confidences
from bayesmotion.io.limits import check_bytes, check_counts
from bayesmotion.trials.names import split_unit
from bayesmotion.trials.recording import Recording
from bayesmotion.trials.tables import split_table

_KIND = "a Parquet file"


def read_parquet(path: Path, options: ReadOptions) -> list[Recording]:
    """The trials in a file's table. Units come from names such as `knee (deg)`."""
    from pyarrow import parquet

    with path.open("rb") as file:
        with library_errors(_KIND):
            stored = parquet.ParquetFile(file)
        size = stored.metadata
        check_counts(size.num_rows, size.num_columns)
        check_bytes(sum(size.row_group(i).total_byte_size for i in range(size.num_row_groups)))
        with library_errors(_KIND):
            table = stored.read(use_pandas_metadata=True).to_pandas()
    if "scorer" in table.columns.names[:-1]:  # DeepLabCut's level for the name of its network
        table = table.droplevel("scorer", axis=1)
    for field in stored.schema_arrow:
        if field.type.num_fields:
            raise ValueError(
                f"its column {field.name!r} holds lists or records; save one number a cell"
            )
    wanted = [n for n in map(str, table.columns) if split_unit(n)[0] in options.channels]
    recordings = split_table(table, time=options.time, trial=options.trial, channels=wanted)
    names, units = map(list, zip(*map(split_unit, recordings[0].names), strict=True))
    names = names if len(set(names)) == len(names) else recordings[0].names
    recordings = [replace(r, channels=names, units=units) for r in recordings]
    return without_confidences(recordings, options.channels)
