"""The errors that users are meant to read, each with its exit code."""

import difflib
from collections.abc import Iterable


class SafestepError(Exception):
    """The work could not be finished, and the message says why."""

    exit_code = 1


class InputError(SafestepError, ValueError):
    """A file, setting or argument is wrong."""

    exit_code = 2


class SafetyError(SafestepError):
    """A safety check failed."""

    exit_code = 3


def suggest(word: str, known: Iterable[str]) -> str:
    """A closing sentence for a message about an unknown name: the nearest known one, or else a short list."""
    by_lowercase = {name.lower(): name for name in known}
    if nearest := difflib.get_close_matches(word[:200].lower(), by_lowercase, n=1):
        return f" Did you mean {by_lowercase[nearest[0]]!r}?"
    return f" Choose from: {', '.join(by_lowercase.values())}." if 0 < len(by_lowercase) <= 12 else ""
