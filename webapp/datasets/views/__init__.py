"""The dataset pages, and the requests that change a dataset."""
