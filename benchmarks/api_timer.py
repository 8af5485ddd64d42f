"""Times calls of the public Python API for `benchmarks.batch`, which runs this file with each version's interpreter.

It reads a JSON array `[method, *arguments]` per line, and writes `[CPU seconds, wall seconds, result]`.
"""

import gzip
import json
import sys
import time
from collections import deque
from pathlib import Path
from typing import Any

import nextpage

K = 20


class Calls:
    """Each `predict` call returns its number of paths."""

    def learn_site(self, path_prefix: str, path_step: int) -> None:
        """Learn a `train` split, and take every `path_step`-th click of its `test` split as a query."""
        splits = []
        for split in "train", "test":
            with gzip.open(Path(f"{path_prefix}.{split}.seq.gz"), "rt") as lines:
                splits.append([line.split() for line in lines])
        self._model = nextpage.Model().learn(splits[0])
        self._paths = [session[:end] for session in splits[1] for end in range(1, len(session))][::path_step]

    def predict_in_loop(self, strategy: str) -> int:
        for path in self._paths:
            self._model.predict(path, K, strategy=strategy)
        return len(self._paths)

    def predict_many(self, strategy: str) -> int:
        return len(self._model.predict_many(self._paths, K, strategy=strategy))

    def predict_many_and_read(self, strategy: str) -> int:
        deque(self._model.predict_many(self._paths, K, strategy=strategy), 0)
        return len(self._paths)

    def count_different_answers(self, strategy: str) -> int:
        answers = self._model.predict_many(self._paths, K, strategy=strategy)
        pairs = zip(self._paths, answers, strict=True)
        return sum(answer != self._model.predict(path, K, strategy=strategy) for path, answer in pairs)

    def evaluate_file(self, path: str) -> list[dict[str, Any]]:
        return nextpage.evaluate(path)


if __name__ == "__main__":
    calls = Calls()
    for request in sys.stdin:
        method, *arguments = json.loads(request)
        cpu_start, wall_start = time.process_time(), time.perf_counter()
        result = getattr(calls, method)(*arguments)
        print(
            json.dumps([time.process_time() - cpu_start, time.perf_counter() - wall_start, result]),
            flush=True,
        )
