from tests.web.dataset_helpers import client  # noqa: F401
