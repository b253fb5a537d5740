"""Where Apex keeps the SyncBatchNorm that needs no extension. Here there is only one."""

from apex.parallel.optimized_sync_batchnorm import SyncBatchNorm

__all__ = ["SyncBatchNorm"]
