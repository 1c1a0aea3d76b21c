from tests.frontends.pytorch.fixtures import models, torch  # noqa: F401
