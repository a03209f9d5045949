"""Collects the benchmark's results, and writes them into docs/performance.md as Markdown and as a chart.

Each section of that page has one `Report`, which `main.py` passes to the functions that measure.
"""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from measure import Cost, in_new_process

# Our name among the contenders of a measurement. The other contenders are called peers.
US = "hive-acid"
END = "<!-- end -->\n"


@dataclass
class Report:
    """One section's results: the rows of its tables of targets and of costs, and the bars of its chart.

    `details` has further lines of Markdown, which follow those tables.
    """

    targets: list[str] = field(default_factory=list)
    costs: list[str] = field(default_factory=list)
    details: list[str] = field(default_factory=list)
    speedups: list[tuple[str, float]] = field(default_factory=list)

    def add(self, work: str, target: str, measured: str, *, met: bool) -> None:
        """Records whether a target was met, and prints the row to show progress."""
        self.targets.append(f"| {work} | {target} | {measured} | {'met' if met else '**missed**'} |")
        print(self.targets[-1], file=sys.stderr)

    def compare(self, work: str, costs: Mapping[str, Cost]) -> None:
        """Records our cost, and each peer's cost as a multiple of ours."""
        ours = costs[US]
        self.costs.append(f"| {work} | {US} | {ours.cpu:.2f} s | {ours.wall:.2f} s | {ours.peak_mib:.0f} MiB |")
        for name, peer in costs.items():
            if name != US:
                ratios = [peer.cpu / ours.cpu, peer.wall / ours.wall, peer.peak_mib / ours.peak_mib]
                self.costs.append(f"| | {name} | {' | '.join(f'{ratio:.2f}×' for ratio in ratios)} |")

    def faster(self, work: str, peers: Mapping[str, Cost], ours: Cost, target: float, *, cpu_only: bool) -> None:
        """Records whether we are `target` times as fast as the best peer, by CPU and unless `cpu_only` by wall time."""
        name = min(peers, key=lambda name: peers[name].cpu)
        cpu = peers[name].cpu / ours.cpu
        wall = min(peer.wall for peer in peers.values()) / ours.wall
        measured = f"{cpu:.2f}× {name} by CPU, {wall:.2f}× by wall time"
        goal = f"{target:g}× as fast{' by CPU' if cpu_only else ''}"
        self.add(work, goal, measured, met=cpu >= target and (cpu_only or wall >= target))
        self.speedups.append((f"{work}\nagainst {name}", cpu))

    def at_most(self, work: str, cost: Cost, baseline: Cost, limit: float, baseline_name: str) -> None:
        """Records whether `cost` has at most `limit` times the CPU time of `baseline`."""
        cpu = cost.cpu / baseline.cpu
        measured = f"{cpu:.2f}× by CPU, in {cost.cpu:.2f} s; {cost.wall / baseline.wall:.2f}× by wall time"
        self.add(work, f"at most {limit:g}× the CPU of {baseline_name}", measured, met=cpu <= limit)

    def markdown(self) -> str:
        cpu = next(line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name"))
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / (1 << 30)
        lines = [
            f"On {os.cpu_count()} cores of an {cpu.partition(':')[2].strip()}, with {memory:.0f} GiB and a local disk.",
            *["", "| Work | Target | Measured | |", "|---|---|---|---|", *self.targets],
        ]
        if self.costs:
            lines += ["", "Our medians, and each peer's as a multiple of ours:"]
            lines += ["", "| Work | | CPU | Wall time | Peak memory |", "|---|---|---|---|---|", *self.costs]
        if self.details:
            lines += ["", *self.details]
        return "".join(f"{line}\n" for line in lines)

    def publish(self, page: Path, section: str, chart: Path | None = None) -> None:
        """Replaces the text between a section's markers in `page`, and draws the chart if one is named."""
        before, begin, rest = page.read_text().partition(f"<!-- make bench: {section} -->\n")
        if not begin:
            raise RuntimeError(f"{page} has no marker for the section {section}")
        link = f"![CPU seconds of the best peer over ours]({chart.name})\n\n" if chart else ""
        page.write_text(before + begin + link + self.markdown() + END + rest.partition(END)[2])
        if chart:
            in_new_process(self.draw, chart)

    def draw(self, path: Path) -> None:
        """Saves a bar chart of the speedups."""
        from matplotlib import figure, rc_context

        with rc_context({"svg.fonttype": "none", "svg.hashsalt": US, "font.size": 9}):
            chart = figure.Figure(figsize=(8, 0.5 * len(self.speedups) + 0.9), layout="constrained")
            axes = chart.add_subplot()
            names, ratios = zip(*self.speedups, strict=True)
            bars = axes.barh(names, [ratio - 1 for ratio in ratios], left=1, color="#2b7a9b")
            axes.bar_label(bars, [f"{ratio:.1f}×" for ratio in ratios], padding=3)
            limits = (min(1, 0.7 * min(ratios)), 2 * max(ratios))
            axes.set(xscale="log", xlim=limits, xlabel="The best peer's CPU seconds over ours")
            axes.xaxis.set_major_formatter("{x:g}×")
            axes.invert_yaxis()
            axes.spines[["top", "right"]].set_visible(False)
            chart.savefig(path, metadata={"Date": None, "Creator": None})
