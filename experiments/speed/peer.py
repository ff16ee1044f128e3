"""Steps a second of UCRL2 from the package statisticalrl-learners, on one core.

Takes the MDP as JSON. The simulator is kept cheap, so that the time is the learner's.
"""

import json
import random
import sys
import time
from bisect import bisect
from itertools import accumulate

from statisticalrl_learners.MDPs_discrete.UCRL2 import UCRL2

transitions, rewards, horizon = json.loads(sys.argv[1])
cumulative = [[list(accumulate(row))[:-1] for row in rows] for rows in transitions]
learner, state = UCRL2(len(rewards), len(rewards[0]), delta=0.05), 0
random.seed(0)
began = time.perf_counter()
learner.reset(state)
for _ in range(horizon):
    action = learner.play(state)
    following = bisect(cumulative[state][action], random.random())
    learner.update(state, action, rewards[state][action], following)
    state = following
print(horizon / (time.perf_counter() - began))
