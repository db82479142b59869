"""Ordinary work for a real interpreter: parsing, compressing and matching."""

import argparse
import ast
import inspect
import json
import re
import sys
import time
import zlib

source = inspect.getsource(argparse)
while time.process_time() < float(sys.argv[1]):
    ast.dump(ast.parse(source))
    zlib.compress(json.dumps([{"key": i, "value": str(i)} for i in range(20000)]).encode())
    sorted(set(re.findall(r"\w+", source * 5)))
