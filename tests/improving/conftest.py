import json

import pytest
from typer.testing import CliRunner

from multihead.cli.app import app


@pytest.fixture(scope="session")
def invoke():
    """Runs a command in this process, which spares it the import of Paddle. With --json, it gives what was printed."""

    def run(*arguments, status=0):
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == status, done.stderr
        return json.loads(done.stdout) if "--json" in arguments else done

    return run
