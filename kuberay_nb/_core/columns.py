"""Records as DataFrames whose columns have the same types with any number of rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

TIME = "time"  # stands for a column of UTC timestamps, given as seconds since the epoch

Columns = dict[str, tuple[Sequence[Any], str]]


def columns_of(records: Sequence[object], types: Mapping[str, str]) -> Columns:
    """The named attributes of each record. A record that is None gives a row of NA."""
    return {
        name: ([None if record is None else getattr(record, name) for record in records], dtype)
        for name, dtype in types.items()
    }


def frame_of(columns: Columns) -> pd.DataFrame:
    """Build a DataFrame from each column's values and dtype."""
    import pandas as pd

    def series(values: Sequence[Any], dtype: str) -> pd.Series[Any]:
        if dtype == TIME:
            times = pd.to_datetime(pd.Series(values, dtype="float64"), unit="s", utc=True)
            return times.dt.round("us")  # what is finer is the float's noise
        return pd.Series(values, dtype=dtype)

    return pd.DataFrame({name: series(*column) for name, column in columns.items()})
