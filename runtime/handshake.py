"""Greets a robot, and says in plain words why it does not fit a policy."""

import os
import select
import time

from safestep.runtime.errors import InputError
from safestep.runtime.framing import Deframer, frame
from safestep.runtime.port import Line, check_baud
from safestep.runtime.protocol import MAX_GREETING_BYTES, VERSION, Hello, Identity, Layout

PATIENCE_S = 10.0  # opening the port resets many boards, and some take seconds to boot
HELLO_INTERVAL_S = 0.25

_REGENERATE = "If the policy is the right one, run `safestep firmware` on it and flash the board again"


def nonce() -> int:
    return int.from_bytes(os.urandom(4), "little") or 1


def new_hello(layout: Layout | None) -> Hello:
    """Without a layout, the robot says who it is and no more."""
    return Hello(nonce(), layout.digest, layout.period_us) if layout else Hello(nonce(), 0, 0)


def shake_hands(line: Line, hello: Hello, layout: Layout) -> Identity:
    """The robot's identity, once the line and the robot are known to suit `layout`."""
    check_baud(layout, line.uart_baud)
    identity = greet(line, hello)
    check_identity(identity, layout)
    return identity


def greet(line: Line, hello: Hello, patience_s: float = PATIENCE_S) -> Identity:
    """Repeat `hello` until it is answered. Whatever else arrives is dropped."""
    deframer, heard_bytes = Deframer(MAX_GREETING_BYTES), 0
    deadline_s = time.monotonic() + patience_s
    while (now_s := time.monotonic()) < deadline_s:
        line.write(frame(hello.encode()))
        repeat_s = now_s + HELLO_INTERVAL_S
        while (left_s := repeat_s - time.monotonic()) > 0 and select.select([line.fd], [], [], left_s)[0]:
            received = line.read()
            heard_bytes += len(received)
            for message in deframer.feed(received):
                if (identity := Identity.decode(message)) and identity.session == hello.session:
                    return identity
    if heard_bytes:
        cause = "Bytes arrive, so check --baud against the firmware, the wire to its RX pin, and that no console runs"
    else:
        cause = "Nothing arrives, so check the board's power and wiring, and that it runs safestep's firmware"
    raise InputError(f"no answer from the robot in {patience_s:g} s. {cause}")


def check_identity(identity: Identity, layout: Layout) -> None:
    if identity.version != VERSION:
        raise InputError(f"the robot speaks protocol version {identity.version}, and we {VERSION}. {_REGENERATE}")
    check_layout(identity.layout, layout)
    check_baud(layout, identity.baud)


def check_layout(robot: Layout, policy: Layout) -> None:
    if robot == policy:
        return
    if robot[2:] != policy[2:]:
        difference = "it has {} observations, {} actions and {} costs, and the policy {}, {} and {}"
        difference = difference.format(*robot[2:], *policy[2:])
    elif robot.digest != policy.digest:
        difference = (
            "its channels differ in order, name, unit or action bounds "
            f"(layout {robot.digest:08x}, and the policy's {policy.digest:08x})"
        )
    else:
        difference = f"its control period is {robot.period_s:g} s, and the policy's {policy.period_s:g} s"
    raise InputError(f"the robot does not fit the policy: {difference}. {_REGENERATE}")
