"""compilebench doctor"""

import click

from compilebench.cli.exit_codes import Exit


@click.command()
def doctor() -> Exit:
    """Check that this machine can run a sweep, and say how to fix what is wrong."""
    from compilebench.sweep.diagnose import diagnose

    code = Exit.OK
    for healthy, text in diagnose():
        mark = click.style("ok     ", fg="green") if healthy else click.style("PROBLEM", fg="red", bold=True)
        click.echo(f"{mark} " + text.replace("\n", "\n        "))
        code = code if healthy else Exit.SOME_FAILED
    return code
