"""What `harness.spawn` starts."""

import sys

import harness

harness.serve(sys.argv[1])
