"""compilebench operators"""

from pathlib import Path

import click

from compilebench.errors import UserError
from compilebench.runs import collector


@click.command()
@click.argument("paths", metavar="RUN...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--out", type=click.Path(path_type=Path), metavar="FILE.csv", help="Also write the table here.")
@collector.paused()
def operators(paths: tuple[Path, ...], out: Path | None) -> None:
    """List the operators that the cases executed, with the one to fix first at the top."""
    from compilebench.runs import folder
    from compilebench.system.files import write_atomically
    from compilebench.views import terminal
    from compilebench.views.operator_table import OperatorTable

    if out and (out.suffix.lower() != ".csv" or (folder.has_run(out.parent) and not _is_replaceable(out))):
        raise UserError(f"--out must end in .csv, and must not be one of a run's own files: {out}")
    table = OperatorTable.of(
        [folder.read(path) for path in {each.resolve(): each for each in paths}.values()]
    )
    if not table.rows:
        raise UserError(
            "no case that reached the compiler has a record of its operators. Run the sweep again."
        )
    if out:
        try:
            write_atomically(out, table.csv())
        except OSError as error:
            raise UserError(f"cannot write {out}: {error.strerror}.") from None
    table.print(terminal.console())


def _is_replaceable(file: Path) -> bool:
    return not file.is_file() or file.read_bytes().startswith(b"operator,")
