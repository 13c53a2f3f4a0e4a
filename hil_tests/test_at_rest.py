"""What can be shown without arming the robot, and so on any board."""

import msgspec

from safestep.runtime.protocol import State
from tests.commands import safestep
from tests.policy_files import make_policy


def test_the_daemon_connects_disarmed_and_reconnects_so(bench):
    bench.expect_at_rest()
    assert bench.daemon.state == "disarmed"
    bench.wire.unplug()
    bench.daemon.logged("fault", "unplugged")
    bench.wire.plug_in()
    bench.daemon.logged("connected", times=2)
    bench.expect_at_rest()
    assert not bench.wire.answers


def test_swapped_channels_are_refused(rig, wire, tmp_path):
    fields = msgspec.structs.asdict(rig.manifest)
    first, second, *rest = rig.manifest.observations
    same = {name: fields[name] for name in ("actions", "constraints", "control_period_s", "discrete")}
    swapped = make_policy(tmp_path / "swapped.onnx", observations=[second, first, *rest], **same)
    done = safestep("run", swapped, "--port", wire.path, "--log-dir", tmp_path / "log", "--arm", exit_code=2)
    assert "channels differ in order" in done.stderr
    assert wire.identity.session and not wire.answers


def test_doctor_passes_and_moves_nothing(rig, wire):
    for policy in ([rig.policy], []):
        assert "ok    round trip" in safestep("doctor", *policy, "--port", wire.path).stdout
    assert not wire.answers


def test_without_leave_to_move_no_action_reaches_the_robot(bench):
    bench.wire.may_move = False
    bench.daemon.ctl("arm")
    bench.expect_latched("not_arming")
    assert bench.wire.answers and all(observation.state != State.ARMED for observation in bench.wire.sent[-5:])
