"""What one run of a program, or one request to a JVM, costs."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

TICKS = os.sysconf("SC_CLK_TCK")


@dataclass(frozen=True)
class Cost:
    cpu: float
    wall: float
    peak_mib: float
    bytes_read: float = 0
    output: str = ""


def field(path: str, name: str) -> int:
    lines = Path(path).read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


def of_program(arguments: Sequence[str | Path], stdin: Path = Path(os.devnull)) -> Cost:
    with stdin.open() as given, tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        child = subprocess.Popen(arguments, stdin=given, stdout=output, stderr=errors)
        # Its counters can be read until it is reaped.
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        wall, bytes_read = time.perf_counter() - start, field(f"/proc/{child.pid}/io", "rchar")
        _, child.returncode, usage = os.wait4(child.pid, 0)
        output.seek(0)
        errors.seek(0)
        if child.returncode != 0:
            raise RuntimeError(f"{str(arguments)[:400]} failed: {errors.read()[-2000:]}")
        return Cost(usage.ru_utime + usage.ru_stime, wall, usage.ru_maxrss / 1024, bytes_read, output.read())


def cpu_seconds(pid: int) -> float:
    after_name = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(after_name[11]) + int(after_name[12])) / TICKS


def of_request(pid: int, request: Callable[[], object]) -> Cost:
    cpu, start = cpu_seconds(pid), time.perf_counter()
    output = request()
    wall = time.perf_counter() - start
    return Cost(cpu_seconds(pid) - cpu, wall, field(f"/proc/{pid}/status", "VmHWM") / 1024, output=str(output))


def wait_until_quiet() -> None:
    """A JVM goes on compiling after its answer, which would count against the next in turn."""

    def idle() -> float:
        return int(Path("/proc/stat").read_text().split()[4]) / TICKS / (os.cpu_count() or 1)

    for _ in range(40):
        before = idle()
        time.sleep(0.25)
        if idle() - before > 0.22:
            return
    print("warning: the machine is busy", file=sys.stderr)


def in_turn(contenders: Mapping[str, Callable[[], Cost]], runs: int, warm_ups: int = 1) -> dict[str, Cost]:
    """The medians of each contender, and its last output."""
    costs: dict[str, list[Cost]] = {name: [] for name in contenders}
    for _ in range(warm_ups + runs):
        for name, run in contenders.items():
            wait_until_quiet()
            costs[name].append(cost := run())
            print(f"  {name}: {cost.cpu:.2f} CPU s, {cost.wall:.2f} s, {cost.peak_mib:.0f} MiB", file=sys.stderr)

    def medians(own: list[Cost]) -> Cost:
        cpu, wall, peak, read = zip(*((c.cpu, c.wall, c.peak_mib, c.bytes_read) for c in own), strict=True)
        median = statistics.median
        return Cost(median(cpu), median(wall), median(peak), median(read), own[-1].output)

    return {name: medians(own[warm_ups:]) for name, own in costs.items()}
