"""The `compilebench` command, and its exit codes."""

import signal
import sys
import traceback

import click

from compilebench.cli import streams
from compilebench.cli.ab import ab
from compilebench.cli.bisect import bisect
from compilebench.cli.check import check
from compilebench.cli.compare import compare
from compilebench.cli.doctor import doctor
from compilebench.cli.exit_codes import Exit
from compilebench.cli.list import list_models
from compilebench.cli.merge import merge
from compilebench.cli.operators import operators
from compilebench.cli.report import report
from compilebench.cli.run import run
from compilebench.cli.show import show
from compilebench.cli.triage import triage
from compilebench.errors import UserError
from compilebench.system import disk
from compilebench.text import printable, redact


@click.group(
    commands=[run, list_models, show, check, compare, ab, bisect, merge, report, operators, triage, doctor],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="compilebench")
def compilebench() -> None:
    """Is torch.compile right, how much faster is it, and how long does it take to compile?

    \b
    Start with:  compilebench run --suite timm --fast
    """


def main() -> None:
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) is not signal.SIG_IGN:  # as under nohup
            signal.signal(ending, signal.default_int_handler)
    streams.replace()
    try:
        with disk.suspected():
            code = compilebench.main(prog_name="compilebench", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        code = Exit.BAD_REQUEST
    except UserError as error:
        click.echo(f"Error: {printable(redact(str(error)))}", err=True)
        code = Exit.BAD_REQUEST
    except (click.Abort, KeyboardInterrupt):
        code = Exit.INTERRUPTED
    except OSError as error:
        click.echo(f"Error: {redact(str(error))}", err=True)
        code = Exit.OWN_FAULT
    except Exception:
        click.echo(redact(traceback.format_exc()), err=True, nl=False)
        code = Exit.OWN_FAULT
    sys.exit(code)
