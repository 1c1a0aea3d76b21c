import pytest

from tunewright.cli import main


@pytest.fixture
def run(capsys):
    """Runs a command in this process, and gives its status, its output and its errors."""

    def run(*arguments):
        with pytest.raises(SystemExit) as ending:
            main(list(map(str, arguments)))
        return ending.value.code, *capsys.readouterr()

    return run
