"""Runs `tenantry` under a memory cap, once for each line of JSON arguments on standard input.

RLIMIT_DATA, because helm and kubectl inherit the cap, and Go reserves gigabytes of addresses.
"""

import io
import json
import resource
import sys
from contextlib import redirect_stderr, redirect_stdout

from tenantry.cli.main import main

CAP = 512 * 2**20

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    for line in sys.stdin:
        sys.argv[1:] = json.loads(line)
        out, err = io.TextIOWrapper(io.BytesIO(), write_through=True), io.StringIO()
        with redirect_stdout(out), redirect_stderr(err):
            try:
                main()
            except SystemExit as end:
                status = end.code or 0
            except Exception as crash:
                status = repr(crash)
        print(json.dumps([status, out.buffer.getvalue().decode(), err.getvalue()]), flush=True)
