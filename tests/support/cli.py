"""Running the command."""

import json
import subprocess
import sys

from click.testing import CliRunner

from eventstore_tools.cli import cli

COMMAND = [sys.executable, "-m", "eventstore_tools"]


def run(location, *arguments, status=0, input=None):
    """Run it in this process, check the exit status, and return click's result."""
    words = ["--store", str(location), *map(str, arguments)]
    result = CliRunner().invoke(cli, words, input=input, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def run_json(location, *arguments):
    return json.loads(run(location, *arguments, "--json").stdout)


def spawn(location, *arguments, **options):
    """Start it as a process of its own."""
    return subprocess.Popen([*COMMAND, "--store", str(location), *map(str, arguments)], **options)
