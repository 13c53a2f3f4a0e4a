"""The YAML file that gives channels their names and units."""

import re
from collections import Counter

import msgspec

from safestep.runtime import settings
from safestep.runtime.errors import InputError, suggest
from safestep.runtime.manifest import Channel
from safestep.sim.interface import EnvInfo

MAX_CHARACTERS = 100

_ONE_LINE = re.compile(rf"[^\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]{{0,{MAX_CHARACTERS}}}")


class Label(settings.Settings, frozen=True):
    name: str | None = None
    unit: str | None = None


# Every channel in order, or some of them by index or by present name. A bare word is a name.
Labels = list[str | Label] | dict[str, str | Label]


class LabelFile(settings.Settings, frozen=True):
    observations: Labels = {}  # noqa: RUF012 - msgspec copies it
    actions: Labels = {}  # noqa: RUF012


def relabel(info: EnvInfo, path: str) -> EnvInfo:
    labels = settings.load(LabelFile, path)
    return msgspec.structs.replace(
        info,
        observations=_relabelled(info.observations, labels.observations, f"{path}, observations"),
        actions=_relabelled(info.actions, labels.actions, f"{path}, actions"),
    )


def _relabelled(channels: tuple[Channel, ...], labels: Labels, source: str) -> tuple[Channel, ...]:
    result = list(channels)
    for index, label in _by_index(channels, labels, source).items():
        given = {"name": label} if isinstance(label, str) else msgspec.structs.asdict(label)
        texts = {field: text.strip() for field, text in given.items() if text is not None}
        if texts.get("name") == "":
            raise InputError(f"{source}: channel {index} has an empty name")
        if not all(map(_ONE_LINE.fullmatch, texts.values())):
            raise InputError(f"{source}: the label of channel {index} must fit one line of {MAX_CHARACTERS} characters")
        result[index] = msgspec.structs.replace(channels[index], **texts)
    name, uses = Counter(channel.name.lower() for channel in result).most_common(1)[0]
    if uses > 1:
        raise InputError(f"{source}: {uses} channels would be named {name!r}")
    return tuple(result)


def _by_index(channels: tuple[Channel, ...], labels: Labels, source: str) -> dict[int, str | Label]:
    if isinstance(labels, list):
        if len(labels) != len(channels):
            raise InputError(f"{source}: the list has {len(labels)} entries, but the policy has {len(channels)}")
        return dict(enumerate(labels))
    names = [channel.name for channel in channels]
    index_of = {key: index for index, name in enumerate(names) for key in (str(index), name.lower())}
    found = {}
    for key, label in labels.items():
        if (index := index_of.get(key.strip().lower())) is None:
            raise InputError(f"{source}: {key!r} is no name, nor an index below {len(names)}.{suggest(key, names)}")
        if index in found:
            raise InputError(f"{source}: channel {index} ({names[index]}) is given twice")
        found[index] = label
    return found
