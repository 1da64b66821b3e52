"""Threads that share a queue, a lock and the interpreter."""
import hashlib
import queue
import threading

jobs, lock, digests = queue.Queue(), threading.Lock(), {}


def work():
    while (n := jobs.get()) is not None:
        digest = hashlib.sha256(repr(sorted(i * n % 997 for i in range(20000))).encode()).hexdigest()
        with lock:
            digests[n] = digest


threads = [threading.Thread(target=work) for _ in range(4)]
for thread in threads:
    thread.start()
for job in [*range(40), *[None] * len(threads)]:
    jobs.put(job)
for thread in threads:
    thread.join()
print(hashlib.sha256(repr(sorted(digests.items())).encode()).hexdigest())
