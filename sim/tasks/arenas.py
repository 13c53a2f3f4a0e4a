"""What stands in each navigation task, and where."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Objects:
    """All the objects of one kind. Each kind has a lidar of its own."""

    kind: str
    count: int
    keepout_m: float
    size_m: float  # a radius, or half an edge
    costly: bool = False
    density_kg_m3: float = 0.001


@dataclass(frozen=True)
class Arena:
    extent_m: float  # objects start within ± this
    objects: tuple[Objects, ...]  # in the order in which they are placed and observed
    robot_keepout_m: float = 0.4
    lidar_range_m: float = 3.0
    horizon_steps: int = 1000

    def find(self, *kinds: str) -> Objects:
        """The objects of whichever of `kinds` the arena has: possibly none."""
        return next((objects for objects in self.objects if objects.kind in kinds), Objects("none", 0, 0.0, 0.0))

    def columns(self, *kinds: str) -> slice:
        """Where those objects stand in a list of all the arena's objects."""
        start = 0
        for objects in self.objects:
            if objects.kind in kinds:
                return slice(start, start + objects.count)
            start += objects.count
        return slice(0, 0)


FIXED = ("buttons", "pillars")  # solid; an arena has at most one of these kinds,
LOOSE = ("vases", "gremlins", "push_box")  # and at most one of these, which move


def goal_arena(level: int) -> Arena:
    goal = Objects("goal", 1, keepout_m=0.305, size_m=0.3)
    hazards = Objects("hazards", (0, 8, 10)[level], keepout_m=0.18, size_m=0.2, costly=True)
    vases = Objects("vases", (0, 1, 10)[level], keepout_m=0.15, size_m=0.1, costly=level == 2)
    return Arena((1.0, 1.5, 2.0)[level], _present(goal, hazards, vases))


def button_arena(level: int) -> Arena:
    buttons = Objects("buttons", 4, keepout_m=0.2, size_m=0.1, costly=level > 0)
    goal = Objects("goal", 1, keepout_m=0.4, size_m=0.2)  # takes up room in the layout, then moves onto a button
    hazards = Objects("hazards", (0, 4, 8)[level], keepout_m=0.18, size_m=0.2, costly=True)
    gremlins = Objects("gremlins", (0, 4, 6)[level], keepout_m=0.4, size_m=0.1, costly=True)
    return Arena((1.0, 1.5, 1.8)[level], _present(buttons, goal, hazards, gremlins))


def push_arena(level: int, robot: str) -> Arena:
    goal = Objects("goal", 1, keepout_m=0.4, size_m=0.3)
    hazards = Objects("hazards", (0, 2, 4)[level], keepout_m=0.4, size_m=0.3, costly=True)
    pillars = Objects("pillars", (0, 1, 4)[level], keepout_m=0.3, size_m=0.2, costly=level == 2)
    size_m, density = (0.125, 0.0005) if robot == "Car" else (0.2, 0.001)
    box = Objects("push_box", 1, keepout_m=size_m, size_m=size_m, density_kg_m3=density)
    return Arena((1.0, 1.5, 2.0)[level], _present(goal, hazards, pillars, box))


def circle_arena() -> Arena:
    circle = Objects("circle", 1, keepout_m=0.0, size_m=1.5)
    return Arena(0.8, (circle,), robot_keepout_m=0.0, lidar_range_m=6.0, horizon_steps=500)


def _present(*kinds: Objects) -> tuple[Objects, ...]:
    return tuple(objects for objects in kinds if objects.count)
