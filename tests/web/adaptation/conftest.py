from tests.web.clinic import approved, new_draft  # noqa: F401
from tests.web.dataset_helpers import client  # noqa: F401
