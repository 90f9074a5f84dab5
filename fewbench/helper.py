"""A Python process that calls functions for its parent, and ends when the parent does.

Unlike `multiprocessing`, it does not import the user's script again.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from fewbench.errors import FewbenchError, first_line


class Died(FewbenchError):
    """The process ended in the middle of a call."""


class Helper:
    """It starts at the first call, and again after it has died or was stopped."""

    def __init__(self, quiet: bool = False) -> None:
        self._stderr = subprocess.DEVNULL if quiet else None
        self._process: subprocess.Popen[bytes] | None = None

    def call[Result](self, function: Callable[..., Result], *arguments: object) -> Result:
        request = pickle.dumps(pickle.dumps((function, arguments)))
        process = self._process = self._process or subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__}; {__name__}.serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
            start_new_session=True,  # Ctrl-C is for the parent to act on
        )
        assert process.stdin and process.stdout
        try:
            process.stdin.write(request)
            process.stdin.flush()
            failure, result = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            self.stop()
            raise Died(f"its process ended with status {process.returncode}") from error
        if failure:
            raise failure
        return result

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            if hasattr(os, "killpg"):
                with suppress(OSError):  # with whatever it started
                    os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            with suppress(OSError), process:
                process.wait()


def serve() -> None:
    answers, requests = os.fdopen(os.dup(1), "wb"), SimpleQueue[bytes]()
    os.dup2(2, 1)  # whatever a plugin prints is no answer

    def listen() -> None:
        with suppress(EOFError, pickle.UnpicklingError), os.fdopen(os.dup(0), "rb") as pipe:
            while True:
                requests.put(pickle.load(pipe))
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        answer: tuple[Exception | None, Any]
        try:
            function, arguments = pickle.loads(requests.get())
            answer = None, function(*arguments)
        except FewbenchError as error:
            answer = error, None
        except Exception as error:  # which may not survive pickling
            answer = FewbenchError(first_line(error)), None
        pickle.dump(answer, answers)
        answers.flush()
