from collections.abc import Iterable

from webapp import storage


@storage.register_inventory("datasets/**/*.part", "datasets/**/*.tmp")
def list_partial_files() -> Iterable[storage.StoredFile]:
    """No row records the temporary file of an atomic write, which a killed process leaves."""
    return ()
