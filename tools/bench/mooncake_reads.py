"""Reads shuffled pages with Mooncake's transfer engine: REQUESTS DESCRIPTORS BYTES."""

import ctypes
import importlib
import mmap
import random
import sys


def main() -> None:
    requests, descriptors, size = map(int, sys.argv[1:])
    engines = [importlib.import_module("mooncake.engine").TransferEngine() for _ in range(2)]
    pools = [mmap.mmap(-1, descriptors * size) for _ in engines]
    tables = []
    for seed, (engine, pool) in enumerate(zip(engines, pools, strict=True)):
        start = ctypes.addressof(ctypes.c_char.from_buffer(pool))
        failed = engine.initialize("127.0.0.1", "P2PHANDSHAKE", "rdma", "mlx5_0")
        if failed or engine.register_memory(start, len(pool)):
            raise SystemExit("Mooncake did not start")
        pages = random.Random(seed).sample(range(descriptors), descriptors)
        tables.append([start + size * page for page in pages])
    target, sizes = f"127.0.0.1:{engines[1].get_rpc_port()}", [size] * descriptors
    for _ in range(requests):
        if engines[0].batch_transfer_sync_read(target, *tables, sizes):
            raise SystemExit("Mooncake's read failed")


if __name__ == "__main__":
    main()
