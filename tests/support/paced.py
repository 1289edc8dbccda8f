"""The example's trainer, which crawls after step 100 of a first attempt with SLOW set, so that a test can end it."""

import os
import time

import train

batch, steps = train.batch, []


def slowly(step, *others):
    steps.append(step)
    time.sleep(1 if "SLOW" in os.environ and steps[0] == 1 and step > 100 else 0)
    return batch(step, *others)


train.batch = slowly
train.main()
