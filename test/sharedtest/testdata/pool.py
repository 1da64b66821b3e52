"""A pool whose workers count in shared memory, under a lock that is shared too."""

import multiprocessing
from multiprocessing.sharedctypes import Synchronized

total: "Synchronized[int]" = multiprocessing.Value("q", 0)


def square(n: int) -> int:
    with total.get_lock():
        total.value += n
    return n * n


if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(2) as pool:
        print("squares", sum(pool.map(square, range(200), chunksize=10)))
        pool.close()
        pool.join()
    print("total", total.value)
