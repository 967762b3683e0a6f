"""A run folder as a pandas DataFrame."""

import os

import pandas as pd

from compilebench.runs import folder
from compilebench.runs.columns import columns
from compilebench.system.paths import expanded


def load(run: str | os.PathLike[str]) -> pd.DataFrame:
    """The rows and columns of the run's results.csv, unrounded. A figure that was not measured is NaN."""
    found = folder.read(expanded(run))
    frame = pd.DataFrame(
        {**columns(result, found.manifest), "status": result.status.value} for result in found.results
    )
    return frame.astype({column: float for column in frame if frame[column].isna().all()})
