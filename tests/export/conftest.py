import pytest

from tests.export.runs import command, omnisafe_run


@pytest.fixture(autouse=True)
def own_state_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture
def run(tmp_path):
    return omnisafe_run(tmp_path / "run")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out" / "policy.onnx"


@pytest.fixture
def refusal(capsys):
    """Runs a command that must refuse its input, and returns the message."""

    def message(*arguments):
        capsys.readouterr()
        assert command(*arguments) == 2
        return capsys.readouterr().err

    return message
