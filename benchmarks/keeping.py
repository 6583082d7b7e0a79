"""Keeping each result, so that a benchmark that is run again resumes."""

import json
import sys

from lftl.store.atomic import atomic_path


def kept(out, name, measure):
    path = out / "results" / f"{name.replace('/', '_')}.json"
    if not path.exists():
        print(f"measuring {name}", file=sys.stderr, flush=True)
        result = json.dumps(measure())
        with atomic_path(path) as partial:
            partial.write_text(result)
    return json.loads(path.read_text())
