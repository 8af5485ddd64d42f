"""Installs the programs that a job needs, if permissions allow: `python -m deploy.local.programs JOB`."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass

from deploy.local.server import SetupError
from deploy.local.services import STATE_DIRECTORY

CONDA_PREFIX = STATE_DIRECTORY / "tools"


def find_executable(command: str) -> str | None:
    """Return the path of `command`, searching PATH, Debian's /usr/sbin and `CONDA_PREFIX`."""
    directories = [*os.get_exec_path(), "/usr/sbin", str(CONDA_PREFIX / "bin")]
    return shutil.which(command, path=os.pathsep.join(directories))


def _has_version(command: str, pattern: str, min_version: tuple[int, ...]) -> bool:
    """Return whether the groups of `pattern` in the output of `command --version` reach `min_version`.

    Only PATH is searched, as when the command is run. The Makefile puts `CONDA_PREFIX` first on it.
    """
    if not shutil.which(command):
        return False
    result = subprocess.run([command, "--version"], capture_output=True, text=True)
    match = re.search(pattern, result.stdout)
    return match is not None and tuple(map(int, match.groups())) >= min_version


@dataclass(frozen=True)
class Program:
    """A dependency and its package name in each package manager.

    It is looked up as the executable `name`, unless `check` is given.
    """

    name: str
    apt: str | None = None
    brew: str | None = None
    conda: str | None = None
    check: Callable[[], object] | None = None
    optional: bool = False
    """Whether tests that need the program are skipped when it is missing."""
    source: str | None = None
    """Where to get the program if the system's package manager lacks it."""

    def is_present(self) -> bool:
        return bool(self.check() if self.check else find_executable(self.name))


SERVICES = [
    # Debian 12 packages Java 17 and Maven 3.8.
    Program(
        "Java 25 or later",
        brew="temurin",
        conda="openjdk>=25",
        check=lambda: _has_version("java", r"(?:openjdk|java) (\d+)", (25,)),
        source="Temurin from https://adoptium.net, or conda-forge's openjdk",
    ),
    Program(
        "Maven 3.10 or later",
        brew="maven",
        check=lambda: _has_version("mvn", r"Apache Maven (\d+)\.(\d+)", (3, 10)),
        source="Maven from https://maven.apache.org",
    ),
    Program("redis-server", apt="redis-server", brew="redis"),
]
JOBS = {
    "venv": [
        Program(
            "Python's venv module", apt="python3-venv", check=lambda: importlib.util.find_spec("ensurepip")
        )
    ],
    "node": [
        Program(
            "Node.js 26 or later",
            brew="node",
            conda="nodejs>=26",
            check=lambda: _has_version("node", r"v(\d+)", (26,)),
            source="Node.js from https://nodejs.org, or conda-forge's nodejs",
        )
    ],
    "services": SERVICES,
    "test": [
        *SERVICES,
        Program("chromium", apt="chromium", brew="chromium"),
        Program(
            "Firefox",
            apt="firefox-esr",
            brew="firefox",
            check=lambda: find_executable("firefox-esr") or find_executable("firefox"),
        ),
        Program("chromedriver", apt="chromium-driver", brew="chromedriver"),
        Program("geckodriver", brew="geckodriver", conda="geckodriver", source="conda-forge's geckodriver"),
        Program("nginx", apt="nginx-light", brew="nginx"),
        Program("kcat", apt="kcat", brew="kcat"),
        Program("curl", apt="curl", brew="curl"),
        Program("git", apt="git", brew="git"),
        Program("docker-compose", brew="docker-compose", conda="docker-compose", optional=True),
        Program("kustomize", brew="kustomize", conda="kustomize", optional=True),
    ],
}


def _build_conda_commands(packages: list[str]) -> list[list[str]]:
    if not shutil.which("micromamba"):
        return []
    subcommand = "install" if (CONDA_PREFIX / "conda-meta").exists() else "create"
    return [["micromamba", subcommand, "-y", "-p", str(CONDA_PREFIX), "-c", "conda-forge", *packages]]


def _build_apt_commands(packages: list[str]) -> list[list[str]]:
    sudo = [] if os.geteuid() == 0 else ["sudo", "--non-interactive"]
    if not shutil.which("apt-get") or (sudo and not shutil.which("sudo")):
        return []
    apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-o", "DPkg::Lock::Timeout=120"]
    return [[*apt, "update"], [*apt, "install", "-y", "--no-install-recommends", *packages]]


def _build_brew_commands(packages: list[str]) -> list[list[str]]:
    return [["brew", "install", *packages]] if shutil.which("brew") else []


def ensure_installed(programs: list[Program]) -> None:
    """Install the missing `programs`, or raise `SetupError` with the command that installs them."""
    missing_programs = [program for program in programs if not program.is_present()]
    log_path = STATE_DIRECTORY / "install.log"
    for manager, build_commands in (
        ("conda", _build_conda_commands),
        ("apt", _build_apt_commands),
        ("brew", _build_brew_commands),
    ):
        packages = [package for program in missing_programs if (package := getattr(program, manager))]
        if packages and build_commands(packages):
            print(f"Installing {', '.join(packages)} with {manager} (log: {log_path})", file=sys.stderr)
            STATE_DIRECTORY.mkdir(exist_ok=True)
            with log_path.open("a") as output:
                for command in build_commands(packages):
                    subprocess.run(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
            missing_programs = [program for program in missing_programs if not program.is_present()]
    if required := [program for program in missing_programs if not program.optional]:
        raise SetupError(
            f"install {', '.join(program.name for program in required)}: {_describe_sources(required)}"
        )


def _describe_sources(programs: list[Program]) -> str:
    manager, command = ("brew", "brew") if sys.platform == "darwin" else ("apt", "sudo apt-get")
    packages = [package for program in programs if (package := getattr(program, manager))]
    sources = [program.source for program in programs if program.source and not getattr(program, manager)]
    return "; ".join([*sources, f"`{command} install {' '.join(packages)}`"] if packages else sources)


if __name__ == "__main__":
    try:
        ensure_installed(JOBS[sys.argv[1]])
    except SetupError as error:
        sys.exit(f"nextpage: {error}")
