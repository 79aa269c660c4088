"""Small measuring tools."""

import contextlib

import psutil


def cpu_seconds(daemon):
    """Of a daemon and its children, living and ended."""
    process, total = psutil.Process(daemon.process.pid), 0.0
    for member in [process, *process.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(member.cpu_times()[:4])
    return total


def mebibytes(daemon):
    return psutil.Process(daemon.process.pid).memory_info().rss / 2**20


def percentile_ms(seconds, fraction):
    return 1000 * sorted(seconds)[min(len(seconds) - 1, int(fraction * len(seconds)))]
