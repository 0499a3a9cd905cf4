"""Submit the jobspec on standard input as the user in FLUX_HANDLE_USERID, and print the id.

Only the owner's role may use the signature "none", so this works in a test's own instance alone.
"""

import base64
import os
import sys

import flux
import flux.job

header = "version\0i1\0userid\0i{}\0mechanism\0snone\0".format(os.environ["FLUX_HANDLE_USERID"])
parts = [base64.b64encode(text.encode()).decode() for text in (header, sys.stdin.read())]
try:
    print(flux.job.JobID(flux.job.submit(flux.Flux(), ".".join([*parts, "none"]), pre_signed=True)))
except OSError as error:
    sys.exit(str(error))
