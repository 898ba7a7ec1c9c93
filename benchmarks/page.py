"""Write a suite's tables and plot into docs/results.md, with the commit and the hardware that they are from."""

import hashlib
import os
import platform
import re
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

PAGE = Path(__file__).resolve().parents[1] / "docs/results.md"
CODE_PATHS = ("sb3_maxent", "benchmarks/*.py")


def get_commit():
    """With a digest of any uncommitted code, so that each edit has its own jobs. A run itself writes into the docs."""

    def run_git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=PAGE.parents[1], text=True).strip()

    commit = run_git("rev-parse", "--short", "HEAD")
    untracked = run_git("ls-files", "--others", "--exclude-standard", *CODE_PATHS).splitlines()
    changes = run_git("diff", "HEAD", "--", *CODE_PATHS) + run_git("hash-object", *untracked)
    return f"{commit}-dirty-{hashlib.sha256(changes.encode()).hexdigest()[:7]}" if changes else commit


def describe_origin(commit):
    cpu_info = Path("/proc/cpuinfo")
    model = cpu_info.exists() and re.search(r"model name\s*: (.*)", cpu_info.read_text())
    hardware = f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}"
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "stable-baselines3", "gymnasium"))
    return f"*Commit {commit}; {hardware}; Python {platform.python_version()}, {versions}.*"


def publish_suite(name, text, plot_path):
    """Replace what stands between the page's two markers for the suite `name`."""
    start, end = f"<!-- suite {name} -->\n", "\n<!-- end -->"
    before, after = PAGE.read_text().split(start)
    PAGE.write_text(f"{before}{start}\n{text}\n{after[after.index(end) :]}")
    if plot_path.exists():
        shutil.copy(plot_path, PAGE.parent)
