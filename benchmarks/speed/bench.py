"""Measuring whole processes. This one stays small, as a child starts with its parent's peak."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from pkgutil import resolve_name

from benchmarks.keeping import kept


@dataclass(frozen=True)
class Bench:
    out: Path
    device: str

    def __post_init__(self):
        self.out.mkdir(parents=True, exist_ok=True)
        os.environ.update(LFTL_CACHE=str(self.out / "cache"), HF_HUB_OFFLINE="1")

    def kept(self, name, measure):
        return kept(self.out, f"{self.device} {name}", measure)

    def made(self, maker, *arguments, suffix=""):
        """The path of what a function of `generated` makes from these arguments."""
        path = self.out / "inputs" / ("-".join([maker, *map(str, arguments)]) + suffix)
        if not path.exists():
            apart("generated:write", maker, path, *arguments)
        return path

    def empty_cache(self):
        shutil.rmtree(self.out / "cache", ignore_errors=True)

    def fresh(self, name):
        """A path in the scratch folder with nothing at it."""
        path = self.out / "scratch" / name
        shutil.rmtree(path, ignore_errors=True)
        path.unlink(missing_ok=True)
        return path


def apart(function, *arguments):
    """Call `module:function` of this package in a new process."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(_call, function, *arguments).result()


def _call(function, *arguments):
    return resolve_name(f"benchmarks.speed.{function}")(*arguments)


def python(*arguments, stdout=subprocess.DEVNULL):
    """Seconds, and the peak resident megabytes of the largest process."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=stdout)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6


def lftl(*arguments, **options):
    return python("-m", "lftl_cli", *arguments, **options)
