"""Training runs, planned as steps that the command line loops over and the site's workers share."""

import lazy_loader

# The exports are listed in __init__.pyi, and imported on first use so that commands start quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
