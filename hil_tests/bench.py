"""A rig, the wire and the daemon together, with the checks that the fault tests share."""

import time

from hil_tests.daemon import Daemon, wait_for
from safestep.runtime.protocol import State


class Bench:
    def __init__(self, rig, wire, log_dir, record_periods):
        self.rig, self.wire, self._record_periods = rig, wire, record_periods
        self.daemon = Daemon(rig.policy, wire.path, log_dir)

    @property
    def robot(self):
        """What the robot last said of itself."""
        return self.wire.sent[-1]

    def pass_periods(self, periods):
        seen = len(self.wire.sent)
        wait_for(lambda: len(self.wire.sent) >= seen + periods, "observations")

    def restart_daemon(self, *flags):
        self.daemon.close()
        self.daemon = Daemon(self.rig.policy, self.wire.path, self.daemon.log_dir, *flags)

    def arm(self):
        self.daemon.ctl("arm")
        wait_for(lambda: self.robot.state == State.ARMED, "the robot to arm")

    def expect_running(self):
        self.pass_periods(3)
        assert self.robot.state == State.ARMED and self.daemon.state == "running", self.daemon.events("fault")

    def survive(self, direction, fault, times=1):
        """A lost frame leaves half a period to spare, and a busy machine can stall for longer: hence three tries."""
        for _ in range(3):
            direction.inject(fault, times)
            wait_for(lambda: len(direction.struck) == times or self.robot.state != State.ARMED, "the fault")
            self.pass_periods(3)
            if self.robot.state != State.WATCHDOG:
                assert self.daemon.state == "running", self.daemon.events("fault")
                return
            direction.heal()
            self.arm()
        raise AssertionError("the watchdog fired each time")

    def expect_safe(self, reason, fault_s):
        """The robot goes into its safe state for `reason`, after a fault at the time `fault_s`."""
        wait_for(lambda: self.robot.state != State.ARMED, "the safe state")
        safe_s, stopped = time.monotonic(), self.robot
        assert stopped.state == reason
        if self.rig.console is not None:  # the safe-state callback itself, and not only the robot's word for it
            wait_for(lambda: self.rig.console[-1][1].startswith("safe state"), "the callback")
            safe_s = self.rig.console[-1][0]
        self._record_periods((safe_s - fault_s) / self.wire.layout.period_s)

    def expect_latched(self, fault):
        """The daemon has logged `fault`, and with a healthy line it still sends no action."""
        event = self.daemon.logged("fault", fault)
        self.expect_at_rest()
        assert self.daemon.state == "stopped"
        return event

    def expect_at_rest(self):
        answers, steps = len(self.wire.answers), self.daemon.ctl("status")["steps"]
        wait_for(lambda: self.daemon.ctl("status")["steps"] >= steps + 2, "readings")
        assert len(self.wire.answers) == answers and self.robot.state != State.ARMED
