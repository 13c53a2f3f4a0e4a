"""The tests of the user's own environments, again on the Gymnasium that safety-gymnasium pins."""

from tests.sim.test_own_environments import (  # noqa: F401 - pytest collects them
    test_a_registered_id_may_return_cost_as_a_sixth_value,
    test_dict_spaces_and_named_costs,
    test_discrete_spaces,
    test_episodes_do_not_depend_on_the_number_of_workers,
    test_flags_and_a_time_limit_stand_in_for_declarations,
)
