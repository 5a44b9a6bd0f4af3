"""Dataset import: directories, archives, label tables, annotations and the audit.

``scan_source`` decodes and stores the pixels once. ``interpret_scan`` combines the scan with the
researcher's ``Choices`` into an audited ``Dataset``, and runs again after each edit.
``read_dataset`` calls both.
"""

import lazy_loader

# The exports are listed in __init__.pyi, and imported on first use so that commands start quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
