from hypothesis import settings

# Seeded, and with no deadline: a busy machine is no failure.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
