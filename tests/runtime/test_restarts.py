"""No restart refills a budget."""

import os
import signal
import subprocess
import sys

import pytest

from safestep.runtime import Controller, InputError
from safestep.runtime.log_format import LEDGER
from tests.runtime.rigs import events, until

ZERO = [0.0] * 4


def spent(controller):
    return controller.status()["budgets"]["cost"]["spent"]


def steps_until_it_arms(controller):
    for count in range(1, 100):
        controller.arm()
        if controller.step(ZERO, 0) is not None:
            return count
    return None


def test_only_the_rest_of_the_window_refills_it(policy, log_dir, running):
    with running() as controller:
        for cost in (5, 0, 0, 0):
            controller.step(ZERO, cost)
    Controller(policy, log_dir).close()
    with Controller(policy, log_dir, simulated=True) as simulation:
        assert spent(simulation) == 0
        simulation.end_episode()
    with Controller(policy, log_dir) as controller:
        assert steps_until_it_arms(controller) == 20 - 3


@pytest.mark.parametrize(("refill", "kind"), [("end_episode", "episode_end"), ("reset_budgets", "reset")])
def test_an_episodes_budget_waits_for_its_end_or_a_logged_reset(policy, log_dir, running, refill, kind):
    with running(marks_episodes=True) as controller:
        controller.step(ZERO, 5)
    with Controller(policy, log_dir, marks_episodes=True) as controller:
        assert steps_until_it_arms(controller) is None
        getattr(controller, refill)()
    assert spent(running()) == 0 and events(log_dir, kind)[0].values == {"cost": 5}


def test_a_killed_loop_leaves_its_exact_sum(policy, log_dir):
    script = (
        "import os, sys; from safestep.runtime import Controller; controller = Controller(*sys.argv[1:])\n"
        "for cost in [0] * 30_000 + [1, 0.5, 0.25]: controller.step([0] * 4, cost)\n"
        "os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, policy, log_dir]).returncode == -signal.SIGKILL
    with Controller(policy, log_dir) as controller:
        assert spent(controller) == 1.75


def test_a_power_cut_leaves_the_exact_sum_or_a_spent_budget(policy, log_dir, tmp_path, running):
    """A copy of the file is what a power cut at that moment would leave."""
    controller = running(marks_episodes=True, config={"constraints": {"cost": {"stop_limit": 1e6}}})

    def copy_if(text, cost):
        controller.step(ZERO, cost)
        content = (log_dir / LEDGER).read_bytes() if (log_dir / LEDGER).exists() else b""
        return text in content and content

    while_costing, in_quiet = (
        until(lambda: copy_if(b'"in_doubt":["cost"]', 2**-12)),
        until(lambda: copy_if(b'"in_doubt":[]', 0)),
    )
    damaged = in_quiet.replace(b"0.", b"1.")
    for index, (content, steps) in enumerate([(while_costing, 20), (damaged, 20), (b"", 20), (in_quiet, 1)]):
        (folder := tmp_path / f"after{index}").mkdir()
        (folder / LEDGER).write_bytes(content)
        with Controller(policy, folder) as rebooted:
            assert steps > 1 or spent(rebooted) == spent(controller) > 0
            assert steps_until_it_arms(rebooted) == steps
        assert [event.subject for event in events(folder, "notice")] == ["budget_unknown"] * (steps > 1)


def test_cost_that_a_stalled_recorder_never_heard_of_leaves_the_budget_spent(policy, log_dir, running, monkeypatch):
    monkeypatch.setattr("safestep.runtime.outbox.PIPE_BYTES", 32768)
    monkeypatch.setattr("safestep.runtime.outbox.MAX_BACKLOG_BYTES", 10_000)
    with running() as controller:
        os.kill(recorder := controller.status()["recorder_pid"], signal.SIGSTOP)
        for _ in range(2000):
            controller.step(ZERO, 0.01)
        os.kill(recorder, signal.SIGCONT)
    with Controller(policy, log_dir) as controller:
        assert events(log_dir, "dropped")[0].values["events"] and steps_until_it_arms(controller) == 20


def test_a_log_folder_serves_one_loop_at_a_time(policy, log_dir, running, monkeypatch):
    first = running()
    monkeypatch.setattr("safestep.runtime.log_folder.LOCK_WAIT_S", 0.05)
    with pytest.raises(InputError, match="another run is logging"):
        Controller(policy, log_dir)
    with pytest.raises(InputError, match="as the log folder"):
        Controller(policy, policy)
    assert first.step(ZERO, 0) is not None


def test_a_dead_recorder_is_a_fault_and_its_successor_keeps_the_budget(policy, log_dir, running):
    with running() as controller:
        controller.step(ZERO, 3)
        os.kill(recorder := controller.status()["recorder_pid"], signal.SIGKILL)
        os.waitid(os.P_PID, recorder, os.WEXITED | os.WNOWAIT)
        assert [controller.step(ZERO, 0) for _ in range(3)] == [None] * 3 and "recorder" in controller.reason
        controller.arm()
        assert controller.step(ZERO, 1) is not None
    assert [event.subject for event in events(log_dir, "fault")] == ["recorder_died"]
    assert spent(running()) == 4
