"""A case that fails on the device gets the right status, harms no other case, and can be triaged."""

import re

from compilebench.cli.exit_codes import Exit
from compilebench.records.result import Result, Status
from compilebench.runs import folder
from gpu_check.driver import COMPILEBENCH, Driver, Report, Task, function_of, passes, repeated, sweep, unless
from gpu_check.faults import PLAIN, PLANTED

ON_DEVICE = "tests/faults/on_device.py"
NARROW = "tests/faults/narrow.py"
HANG_TIMEOUT_S = 35
TRIAGE_BUDGET_S = 110


def tasks(device: str, report: Report) -> list[Task]:
    found = [Task("triage", 2, _triage), Task("fatal", 4, _fatal)]
    if not device.startswith("cuda"):
        report.left_out("weights that do not fit twice", "only CUDA can cap a process's memory")
        return found
    flags = ["--accuracy", f"--model={ON_DEVICE}:fits_once", f"--backend={PLANTED}:faithful"]
    # A pass would mean that the check made do without a second copy on the device.
    return [*found, sweep("fits-once", 1, flags, lambda result: unless(result, Status.OOM, Status.PASS))]


def _fatal(driver: Driver) -> None:
    def expectation(result: Result) -> str:
        match function_of(result.case.backend):
            case "trips_an_assert":
                said = result.reason + folder.read(driver.run_folder).log(result.case).read_text()
                shown = re.search("device-side assert|out of bounds", said)
                return unless(result, Status.FAIL_TO_RUN, Status.CRASH) or (
                    "" if shown else "no assert is shown"
                )
            case "never_finishes":
                return unless(result, Status.TIMEOUT)
            case "exhausts_memory":
                return unless(result, Status.OOM)
            case _:
                return passes(result)

    fatal = repeated("--backend", ON_DEVICE, "never_finishes", "trips_an_assert", "exhausts_memory")
    flags = ["--accuracy", f"--model={PLAIN}:tiny", f"--timeout={HANG_TIMEOUT_S}"]
    driver.sweep([*flags, *fatal, f"--backend={PLANTED}:faithful"], expectation)


def _triage(driver: Driver) -> None:
    flags = ["--accuracy", f"--model={NARROW}:gated", f"--backend={NARROW}:tanh_for_erf"]
    driver.sweep(flags, lambda result: unless(result, Status.FAIL_ACCURACY))
    words = [*COMPILEBENCH, "triage", str(driver.run_folder), f"--budget={TRIAGE_BUDGET_S}"]
    with driver.python("triage", words) as triage:
        complaint = triage.unless_it_exits_with(Exit.OK)
    script = next(driver.run_folder.glob("triage/*/repro.py"), None)
    driver.report.check("triage writes a script", complaint or ("" if script else "there is none"))
    if script is None:
        return
    with (
        driver.python("faulty", [str(script)]) as faulty,
        driver.python("fixed", [str(script)], {"FAULT_IS_FIXED": "1"}) as fixed,
    ):
        driver.report.check("the script reproduces the fault", faulty.unless_it_exits_with(1))
        driver.report.check("the script passes once the fault is fixed", fixed.unless_it_exits_with(0))
