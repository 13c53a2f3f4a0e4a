"""Cuts a byte stream into checked frames: flags and escapes as in RFC 1662, and a CRC-32."""

from zlib import crc32

FLAG = b"\x7e"
_ESCAPE = b"\x7d"
_ESCAPED_FLAG, _ESCAPED_ESCAPE = b"\x7d\x5e", b"\x7d\x5d"
_CRC_BYTES = 4
_CRC_OF_INTACT_FRAME = 0x2144DF1C  # of any message followed by its own CRC-32

OVERHEAD_BYTES = 2 * len(FLAG) + _CRC_BYTES


def frame(message: bytes) -> bytes:
    """`message` as it goes on the line. The leading flag parts it from whatever noise came before."""
    checked = message + crc32(message).to_bytes(_CRC_BYTES, "little")
    return FLAG + checked.replace(_ESCAPE, _ESCAPED_ESCAPE).replace(FLAG, _ESCAPED_FLAG) + FLAG


class Deframer:
    """Takes bytes in pieces of any size, and gives the intact messages of up to `max_message_bytes`."""

    def __init__(self, max_message_bytes: int) -> None:
        self.damaged = 0
        self._max_bytes = max_message_bytes + _CRC_BYTES
        self._unfinished = b""

    def restart(self) -> None:
        """Forget the frame under way."""
        self._unfinished = b""

    def feed(self, received: bytes) -> list[bytes]:
        *finished, rest = (self._unfinished + received).split(FLAG)
        self._unfinished = rest[: 2 * self._max_bytes + 1]  # enough to stay too long, however it is escaped
        messages = []
        for escaped in filter(None, finished):
            checked = escaped.replace(_ESCAPED_FLAG, FLAG).replace(_ESCAPED_ESCAPE, _ESCAPE)
            if (
                _CRC_BYTES < len(checked) <= self._max_bytes
                and crc32(checked) == _CRC_OF_INTACT_FRAME
                and len(escaped) - len(checked) == escaped.count(_ESCAPE)
            ):
                messages.append(checked[:-_CRC_BYTES])
            else:
                self.damaged += 1
        return messages
