"""Normalize the rows of an array that is larger than a worker's memory, on a Dask cluster."""

import os

import dask.array as da
import linfuse
import numpy as np
from distributed import Client, LocalCluster

WORKERS = 2
WORKER_BYTES = 1 << 30
ROWS, COLUMNS, BLOCK_ROWS = 1 << 19, 1024, 1 << 12  # 2 GiB, in blocks of 16 MiB.

SOFTMAX = """
!rows = tensor<?x1024xf32>
func.func @main(%x: !rows) -> !rows {
  %shares = linalg.softmax dimension(1) ins(%x : !rows) outs(%x : !rows) -> !rows
  return %shares : !rows
}
"""


def start_cluster() -> LocalCluster:
    """Each worker runs one task at a time, and linfuse has that worker's share of the cores."""
    return LocalCluster(
        n_workers=WORKERS,
        threads_per_worker=1,
        memory_limit=WORKER_BYTES,
        host="127.0.0.1",
        dashboard_address=None,
    )


def row_sums() -> da.Array:
    threads = max(1, len(os.sched_getaffinity(0)) // WORKERS)
    softmax = linfuse.compile(SOFTMAX, threads=threads)  # Each worker compiles it once more.
    x = da.random.default_rng(0).random((ROWS, COLUMNS), np.float32, chunks=(BLOCK_ROWS, COLUMNS))
    return x.map_blocks(softmax, meta=np.empty((0, 0), np.float32)).sum(axis=1)


if __name__ == "__main__":
    with start_cluster() as cluster, Client(cluster):
        print("each row sums to one:", np.allclose(row_sums().compute(), 1))
