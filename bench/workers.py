"""A contender's process. It is suspended between requests, since idle thread pools spin and steal cores."""

import atexit
import contextlib
import multiprocessing.util  # for its exit handler, which must be registered before ours
import os
import signal
import traceback

import psutil

from .contenders.base import UnsuitedError
from .references import WrongAnswerError
from .session import Session, describe

_STATUSES = {WrongAnswerError: "wrong", ModuleNotFoundError: "not installed"}
# These run no generated code, and take long when many processes start together.
_UNLIMITED = ("version", "reference")


class WorkerError(Exception):
    def __init__(self, status, reason):
        super().__init__(status, reason)
        self.entry = {"status": status, "reason": reason}


def end_workers_on_exit():
    """A suspended process would not notice that its parent is gone."""

    def end_workers():
        for child in multiprocessing.active_children():
            child.kill()

    def interrupted(number, frame):
        end_workers()
        os._exit(128 + number)  # without waiting for the threads, whose requests will never be answered

    atexit.register(end_workers)
    signal.signal(signal.SIGINT, interrupted)
    signal.signal(signal.SIGTERM, interrupted)


def _serve(connection, name, device, cache):
    # What the peers print would tear the progress bar.
    log = os.open(cache / f"{name}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1), os.dup2(log, 2)
    session = None
    while True:
        method, arguments = connection.recv()
        try:
            session = session or Session(name, device, cache)
            connection.send(getattr(session, method)(*arguments))
        except UnsuitedError as error:
            connection.send(WorkerError("unsuited", str(error)))
        except Exception as error:
            print(method, *arguments, traceback.format_exc(), flush=True)
            connection.send(WorkerError(_STATUSES.get(type(error), "failed"), describe(error)))


@contextlib.contextmanager
def _on_processors(processors):
    """A child inherits the processors of the thread that starts it, and sizes its pools by them."""
    if processors is None:
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, processors)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


class Worker(contextlib.AbstractContextManager):
    """Starts on the first request, and again after a crash. Requests are the methods of `Session`."""

    def __init__(self, name, options, cache=None, processors=None):
        self.name, self.version = name, None
        self._options, self._cache, self._processors = options, cache or options.cache, processors
        self._process = self._unavailable = None

    def ask(self, method, *arguments):
        if self._unavailable:
            raise self._unavailable
        if self._process is None:
            self._start()
        return self._request(method, arguments)

    def close(self):
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._connection.close()
            self._process = None

    def __exit__(self, *details):
        self.close()

    def _start(self):
        context = multiprocessing.get_context("spawn")
        self._cache.mkdir(parents=True, exist_ok=True)
        self._connection, theirs = context.Pipe()
        self._process = context.Process(
            target=_serve, args=(theirs, self.name, self._options.device, self._cache)
        )
        with _on_processors(self._processors):
            self._process.start()
        theirs.close()
        self._handle = psutil.Process(self._process.pid)
        try:
            self.version = self._request("version", ())
        except WorkerError as error:
            self._unavailable = error
            self.close()
            raise

    def _request(self, method, arguments):
        try:
            self._handle.resume()
            self._connection.send((method, arguments))
            if not self._connection.poll(None if method in _UNLIMITED else self._options.timeout):
                self.close()
                raise WorkerError("timed out", f"no answer to {method} in {self._options.timeout:g} s")
            answer = self._connection.recv()
            self._handle.suspend()
        except (EOFError, OSError, psutil.NoSuchProcess):
            self.close()
            raise WorkerError("crashed", f"its process ended during {method}") from None
        if isinstance(answer, WorkerError):
            # One fault can spoil a GPU's context for the rest of the process.
            if answer.entry["status"] == "failed" and self._options.device == "gpu":
                self.close()
            raise answer
        return answer
