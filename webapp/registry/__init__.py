"""Named models, their versions, and their approval for clinical use."""
