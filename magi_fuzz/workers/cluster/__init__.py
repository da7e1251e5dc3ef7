"""The same campaign, with its workers on the machines of a Dask cluster."""
