"""Measures the CPU time, wall time and memory of one run of a program, or of one request to a server.

The numbers come from Linux's /proc and from wait4. The other modules repeat their measurements with `measure_in_turn`.
"""

import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

# The number of clock ticks in a second, which is the unit of the CPU times in /proc.
TICKS = os.sysconf("SC_CLK_TCK")
T = TypeVar("T")


@dataclass(frozen=True)
class Cost:
    """What one run cost, and what it printed. `cpu` and `wall` are in seconds."""

    cpu: float
    wall: float
    peak_mib: float
    bytes_read: float = 0
    output: str = ""


def field(path: str, name: str) -> int:
    """Returns the number on the line `name:` of a file in /proc."""
    lines = Path(path).read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


def measure_program(
    arguments: Sequence[str | Path], stdin: Path = Path(os.devnull), *, discard_output: bool = False, status: int = 0
) -> Cost:
    """Runs and measures a program, which must exit with `status`."""
    with stdin.open() as given, tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        stdout = subprocess.DEVNULL if discard_output else output.fileno()
        start = time.perf_counter()
        child = subprocess.Popen(arguments, stdin=given, stdout=stdout, stderr=errors)
        # Wait without reaping the child, because its I/O counters in /proc disappear when it is reaped.
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        wall = time.perf_counter() - start
        bytes_read = field(f"/proc/{child.pid}/io", "rchar")
        _, wait_status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(wait_status)
        output.seek(0)
        errors.seek(0)
        if child.returncode != status:
            raise RuntimeError(f"{str(arguments)[:400]} exited with {child.returncode}: {errors.read()[-2000:]}")
        return Cost(usage.ru_utime + usage.ru_stime, wall, usage.ru_maxrss / 1024, bytes_read, output.read())


def in_new_process(function: Callable[..., T], *arguments: object) -> T:
    """Calls a function in a new Python process, and returns its result.

    Linux starts a child's peak memory at its parent's, so the benchmark's process must stay small. Functions that import
    a large library are therefore called in this way.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def measure_call(work: Callable[[], object]) -> Cost:
    """Measures all threads of this process during `work`. The peak memory is that of the process's whole life."""
    bytes_before = field("/proc/self/io", "rchar")
    cpu_before = time.process_time()
    start = time.perf_counter()
    output = work()
    wall = time.perf_counter() - start
    cpu = time.process_time() - cpu_before
    bytes_read = field("/proc/self/io", "rchar") - bytes_before
    return Cost(cpu, wall, field("/proc/self/status", "VmHWM") / 1024, bytes_read, str(output))


def cpu_seconds(pid: int) -> float:
    """Returns the user and system time that a running process has used so far."""
    after_name = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(after_name[11]) + int(after_name[12])) / TICKS


def measure_request(pid: int, request: Callable[[], object]) -> Cost:
    """Measures the server `pid` while it serves a request. The peak memory is that of the server's whole life."""
    cpu = cpu_seconds(pid)
    start = time.perf_counter()
    output = request()
    wall = time.perf_counter() - start
    return Cost(cpu_seconds(pid) - cpu, wall, field(f"/proc/{pid}/status", "VmHWM") / 1024, output=str(output))


def wait_until_quiet() -> None:
    """Waits up to ten seconds for the machine to be idle.

    A JVM goes on compiling after it has answered, which would slow down the next contender.
    """

    def idle() -> float:
        return int(Path("/proc/stat").read_text().split()[4]) / TICKS / (os.cpu_count() or 1)

    for _ in range(40):
        before = idle()
        time.sleep(0.25)
        if idle() - before > 0.22:
            return
    print("warning: the machine is busy", file=sys.stderr)


def measure_in_turn(
    contenders: Mapping[str, Callable[[], Cost]], runs: int, warm_ups: int = 1, fewer: Mapping[str, int] | None = None
) -> dict[str, Cost]:
    """Runs the contenders alternately. Returns the median cost of each, without warm-ups, and its last output.

    `fewer` has a smaller number of runs for the contenders that take long.
    """
    costs: dict[str, list[Cost]] = {name: [] for name in contenders}
    for turn in range(warm_ups + runs):
        for name, run in contenders.items():
            if turn >= warm_ups + (fewer or {}).get(name, runs):
                continue
            wait_until_quiet()
            costs[name].append(cost := run())
            print(f"  {name}: {cost.cpu:.2f} CPU s, {cost.wall:.2f} s, {cost.peak_mib:.0f} MiB", file=sys.stderr)

    def medians(samples: list[Cost]) -> Cost:
        numbers = ((sample.cpu, sample.wall, sample.peak_mib, sample.bytes_read) for sample in samples)
        cpu, wall, peak, read = zip(*numbers, strict=True)
        median = statistics.median
        return Cost(median(cpu), median(wall), median(peak), median(read), samples[-1].output)

    return {name: medians(samples[warm_ups:]) for name, samples in costs.items()}
