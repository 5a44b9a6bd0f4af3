"""The functions that change contributions, for pages, the API and the workers alike."""
