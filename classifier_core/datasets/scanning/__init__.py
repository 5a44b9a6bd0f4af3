"""The pass over an upload that decodes each file once and produces a ``Scan``."""
