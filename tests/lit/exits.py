"""`%exits STATUS COMMAND...` prints the command's errors, and fails on any other status or on a traceback.

lit's `not` would take a crash for a refusal, since Python exits with 1 after a traceback too.
"""

import subprocess
import sys

expected, *command = sys.argv[1:]
outcome = subprocess.run(command, capture_output=True, text=True)
print(outcome.stderr + outcome.stdout, end="")
if outcome.returncode != int(expected) or "Traceback (most recent call last)" in outcome.stderr:
    sys.exit(f"expected status {expected} and no traceback, but got status {outcome.returncode}:\n{outcome.stderr}")
