"""signals.py: two threads spin until SIGTERM. Each SIGUSR1 adds a byte to the file `signals`."""

import os
import signal
import threading


def spin():
    while True:
        sum(range(1000))


log = os.open("signals", os.O_WRONLY | os.O_CREAT)
signal.signal(signal.SIGUSR1, lambda *_: os.write(log, b"."))
signal.signal(signal.SIGTERM, lambda *_: os._exit(7))
threading.Thread(target=spin).start()
open("ready", "w").close()
spin()
