"""calls.py SECONDS: all the work is in `inner`, under `middle` and `outer`."""

import sys
import time


def inner(end):
    while time.process_time() < end:
        sum(number * number for number in range(2000))


def middle(end):
    list(map(inner, [end]))


def outer(end):
    middle(end)


outer(float(sys.argv[1]))
