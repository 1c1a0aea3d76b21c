from tests.frontends.pytorch.fixtures import architectures, cases, models, torch  # noqa: F401
