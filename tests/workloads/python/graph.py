"""graph.py SECONDS [threads | fork]: a known call graph, run for that much CPU time in each thread.

`python.rs` lists its calls. With `threads`, three more threads run it, and with `fork`, two workers.
"""

import ctypes
import marshal
import os
import sys
import threading
import time
import types

LIBC = ctypes.CDLL(None)


def spin(count):
    total = 0
    for number in range(count):
        total += number
    return total


def numbers():
    for _ in range(20):
        yield spin(5)


def delegate():
    yield from numbers()


def generators():
    for _ in delegate():
        pass
    return sum(numbers())


class Pause:
    def __await__(self):
        yield


async def fetch():
    await Pause()
    return spin(5)


async def handle():
    for _ in range(10):
        await fetch()


def coroutines():
    task = handle()
    try:
        while True:
            task.send(None)
    except StopIteration:
        pass


def key(number):
    return -number


def sort_in_python():
    return sorted(range(60), key=key)


def compare(left, right):
    return spin(3) - 3


COMPARE = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(compare)
ARRAY = (ctypes.c_int * 12)()
QSORT = LIBC.qsort


def sort_in_c():
    QSORT(ARRAY, 12, 4, COMPARE)


def fail(depth):
    if depth == 0:
        raise ValueError(depth)
    fail(depth - 1)


def recover():
    return spin(3)


def exceptions():
    for _ in range(5):
        try:
            fail(3)
        except ValueError:
            recover()


def dumped(name):
    module = compile(f"def {name}():\n for _ in range(99): pass", "<made>", "exec")
    return marshal.dumps(module.co_consts[0])


# These differ only in their names, and each is loaded into the memory that the last has left.
LEFT, RITE = dumped("made_left"), dumped("made_rite")


def call_left():
    types.FunctionType(marshal.loads(LEFT), globals())()


def call_rite():
    types.FunctionType(marshal.loads(RITE), globals())()


def short_lived():
    for _ in range(3):
        call_left()
        call_rite()


class Größe:
    def __init__(self):
        self.side = spin(30)

    @property
    def 面積(self):
        return spin(self.side // 10)


def methods():
    return Größe().面積


def descend(depth):
    return descend(depth - 1) if depth else spin(100)


def work(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        for _ in range(20):
            generators()
            coroutines()
            sort_in_python()
            sort_in_c()
            exceptions()
            short_lived()
            methods()
            descend(120)


def in_thread(seconds):
    work(seconds)


def in_worker(seconds):
    work(seconds)
    os._exit(0)


def main(seconds, mode):
    count = 3 if mode == "threads" else 0
    threads = [threading.Thread(target=in_thread, args=[seconds]) for _ in range(count)]
    for thread in threads:
        thread.start()
    for _ in range(2 if mode == "fork" else 0):
        if os.fork() == 0:
            in_worker(seconds)
    work(seconds)
    for thread in threads:
        thread.join()
    for _ in range(2 if mode == "fork" else 0):
        os.wait()


main(float(sys.argv[1]), sys.argv[-1])
