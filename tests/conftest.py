from hypothesis import HealthCheck, Phase, settings

# An example may compile a kernel, so none has a deadline.
settings.register_profile(
    "seeded",
    phases=[Phase.generate],
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
