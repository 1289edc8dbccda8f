"""Fits a line by gradient descent, with no library. It does the three things that let a run survive preemption."""

import json
import os
import random
import signal
import sys
import time
from pathlib import Path

STEPS, SAVE_EVERY, RATE = 100_000, 100, 0.005
STEP_SECONDS = 0.02
"""The pause in each step, which stands for a GPU's work."""


def main() -> None:
    file = Path(os.environ["CHECKPOINT_DIR"], "model.json")
    file.parent.mkdir(parents=True, exist_ok=True)
    state = {"step": 0, "slope": 0.0}
    if file.exists():
        state = json.loads(file.read_text())
        print(f"resumed from step {state['step']}", flush=True)
    stopping: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: stopping.append(number))
    for step in range(int(state["step"]) + 1, STEPS + 1):
        x = random.Random(step).gauss()
        state = {"step": step, "slope": state["slope"] - RATE * 2 * (state["slope"] * x - 3 * x) * x}
        time.sleep(STEP_SECONDS)
        leaving = bool(stopping)
        if leaving or step % SAVE_EVERY == 0:
            file.with_suffix(".partial").write_text(json.dumps(state))
            file.with_suffix(".partial").replace(file)
            saved = "saved on SIGTERM" if leaving else "saved"
            print(f"step {step}, loss {(state['slope'] - 3) ** 2:.4f}, {saved}", flush=True)
        if leaving:
            sys.exit(128 + signal.SIGTERM)


if __name__ == "__main__":
    main()
