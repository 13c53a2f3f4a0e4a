from safestep.sim.interface import EnvOptions
from safestep.sim.registry import make_env
from tests.plants import check_link_changes_nothing


def test_the_package_gives_the_same_episodes_over_the_link(tmp_path):
    with make_env("SafetyPointGoal2-v0", 1, EnvOptions(sim="stock")) as env:
        check_link_changes_nothing(env, tmp_path, 2, "--sim", "stock")
