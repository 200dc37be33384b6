"""Runs stock mlir-opt with the plugin, whose passes it takes only through --pass-pipeline."""

import os
import sys

OPTIONS = ("--mlir-", "--split-", "--verify-", "--allow-", "--emit-", "--pass-pipeline")

plugin, *arguments = sys.argv[1:]
passes = [a for a in arguments if a.startswith("--") and not a.startswith(OPTIONS)]
command = ["mlir-opt", f"--load-dialect-plugin={plugin}", f"--load-pass-plugin={plugin}"]
command += [argument for argument in arguments if argument not in passes]
if passes:
    parts = [flag.removeprefix("--").partition("=") for flag in passes]
    pipeline = ",".join(f"{name}{{{options}}}" for name, _, options in parts)
    command.append(f"--pass-pipeline=builtin.module({pipeline})")
os.execvp(command[0], command)
