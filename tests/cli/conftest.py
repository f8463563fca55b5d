import json

import pytest
from click.testing import CliRunner

from taut.cli import main, measuring


class Command:
    def __call__(self, *arguments, status=0):
        result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def json(self, *arguments, status=0):
        return json.loads(self(*arguments, "--json", status=status).stdout, parse_constant=pytest.fail)

    def error(self, *arguments):
        result = self(*arguments, status=2)
        assert not result.stdout
        return result.stderr


@pytest.fixture(params=[0, float("inf")], ids=["kernels", "numpy"])
def either_way(request, monkeypatch):
    """Measures are taken as for a large file, and as for a small one."""
    monkeypatch.setattr(measuring, "WORTH_COMPILING", request.param)


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs `taut` in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return Command()
