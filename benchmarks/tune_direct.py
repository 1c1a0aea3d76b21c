"""Tune without Winograd's method: python tune_direct.py MODEL DATABASE SECONDS THREADS

A share of the FMA peak means something only for a kernel that does all the multiplications.
"""

import json
import sys

import tunewright as tw
from tunewright.rules import Winograd

if __name__ == "__main__":
    path, db, seconds, threads = sys.argv[1:]
    rules = [rule for rule in tw.DEFAULT_RULES if not isinstance(rule, Winograd)]
    print(json.dumps(tw.tune(path, seconds=float(seconds), threads=int(threads), db=db, rules=rules).to_json()))
