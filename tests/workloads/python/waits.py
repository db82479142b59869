"""waits.py: one thread never wakes, and the main one naps until the file `done` exists."""

import os
import threading
import time


def wait_for_ever():
    threading.Event().wait()


def nap():
    time.sleep(0.005)


def main():
    threading.Thread(target=wait_for_ever, daemon=True).start()
    time.sleep(0.05)
    open("ready", "w").close()
    while not os.path.exists("done"):
        nap()


main()
