"""Fills in what older releases did not record. This is the only code that reads meaning into a reason."""

import math
from types import MappingProxyType

from compilebench.records.result import Result, Skip, Status
from compilebench.records.stats import MANY

NORMAL_95 = 1.96  # the half-width of a 95% interval, in standard errors
WITHOUT_CODE = MappingProxyType({"code_digest": "", "kernels": ""})  # columns that came with format 3


def skip_of(reason: str) -> Skip:
    """The kind of a skip that was stored with only its reason."""
    return next((skip for skip in Skip if reason.startswith(f"{skip}:")), Skip.UNAVAILABLE)


def migrated_result(result: Result) -> Result:
    if result.status is Status.SKIPPED and result.skip is None:
        return result.model_copy(update={"skip": skip_of(result.reason)})
    return result


def missing_columns(cells: dict[str, str]) -> dict[str, str | float]:
    """The columns that a row of an older results.csv lacks, as far as the others imply them."""
    speedup, high = float(cells["speedup"] or 0), float(cells["speedup_high"] or 0)
    return {
        "skip": skip_of(cells["reason"]) if cells["status"] == Status.SKIPPED else "",
        "speedup_error": math.log(high / speedup) / NORMAL_95 if speedup > 0 and high > 0 else "",
        "speedup_freedom": MANY,
        "tokens": "",
        "fingerprint": "",
        "mismatch": "",
    }
