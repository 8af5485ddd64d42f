"""`python -m tests.chaos`: run schedules, and keep the logs of those that fail."""

import argparse
import subprocess
import sys
from functools import partial
from multiprocessing import Pool

from tests.chaos.cluster import FAULTS
from tests.chaos.schedule import exit_on_sigterm, run_and_summarize

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--schedules", type=int, default=20)
parser.add_argument("--seed", type=int, default=0, help="the seed of the first schedule")
parser.add_argument("--events", type=int, default=200_000)
parser.add_argument(
    "--jobs", type=int, default=1, help="how many schedules run at once; each uses about one core"
)
parser.add_argument(
    "--faults",
    nargs="+",
    choices=FAULTS,
    default=7,
    help="the faults to inject (default: 7, chosen by the seed)",
)
parser.add_argument(
    "--traffic",
    choices=["ordered", "irregular"],
    help="irregular traffic has late events and wrong clocks (default: irregular for odd seeds)",
)
parser.add_argument("--sabotage", choices=["without_fencing", "without_dropping_repeats"])
arguments = parser.parse_args()

# Otherwise every worker would compile the kernels, all at once.
subprocess.run([sys.executable, "-m", "nextpage.predict.warm_up"], check=True)
if arguments.sabotage:
    # A patch that no longer applies must abort the run. As a failed schedule it would look like a detection.
    command = [sys.executable, "-m", f"tests.chaos.{arguments.sabotage}", "--help"]
    if subprocess.run(command, stdout=subprocess.DEVNULL).returncode:
        parser.error(f"--sabotage {arguments.sabotage}: the patch no longer applies")

failure_count = 0
options = {name: getattr(arguments, name) for name in ("traffic", "faults", "sabotage")}
run_seed = partial(run_and_summarize, event_count=arguments.events, **options)
with Pool(arguments.jobs, exit_on_sigterm) as pool:
    for has_passed, summary in pool.imap_unordered(
        run_seed, range(arguments.seed, arguments.seed + arguments.schedules)
    ):
        failure_count += not has_passed
        print(summary, flush=True)
    pool.close()  # Idle processes exit normally, before the pool would terminate them.
    pool.join()
print(f"{arguments.schedules - failure_count} passed, {failure_count} failed")
sys.exit(bool(failure_count))
