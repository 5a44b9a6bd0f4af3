"""Copy reviewed cases into datasets, and keep the copies consistent with their cases."""
