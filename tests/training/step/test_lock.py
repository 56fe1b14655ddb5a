"""The trainer's lock is fair, reentrant, and never left held by Ctrl-C."""

import threading
from concurrent.futures import ThreadPoolExecutor

from tests.training.step.test_any_instant import interrupted_everywhere
from workbench.training.step.lock import FairLock


def wait_for_a_waiter(lock):
    while not lock._turnstile.locked():
        pass


def test_a_waiter_comes_before_the_next_turn_of_a_loop():
    lock, order = FairLock(), []

    def visit():
        with lock:
            order.append("waiter")

    waiter = threading.Thread(target=visit)
    with lock:
        waiter.start()
        wait_for_a_waiter(lock)
        with lock:  # its owner passes the queue
            order.append("nested")
    with lock:
        order.append("loop")
    waiter.join()
    assert order == ["nested", "waiter", "loop"]


def test_an_interrupt_at_any_instant_leaves_it_free():
    lock = FairLock()

    def act():
        for _ in range(3):
            with lock, lock:
                pass

    def is_free():
        return lock._lock.acquire(blocking=False) and not lock._lock.release()

    with ThreadPoolExecutor(1) as other:
        for _ in interrupted_everywhere(lambda: None, act):
            assert other.submit(is_free).result()
