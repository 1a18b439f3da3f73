"""Runs the language model example unchanged, notes what its model is given, and dies at a given step."""

import json
import os
import runpy
import signal
import sys

import torch

notes, last_step, *sys.argv = sys.argv[1:]
steps = 0


def note(module, inputs):
    global steps
    if isinstance(module, torch.nn.parallel.DistributedDataParallel):
        if steps == int(last_step):
            os.kill(os.getpid(), signal.SIGKILL)
        steps += 1
        with open(f"{notes}-{os.environ['RANK']}.jsonl", "a") as file:
            print(json.dumps(torch.stack(inputs, 1).tolist()), file=file)


torch.nn.modules.module.register_module_forward_pre_hook(note)
runpy.run_path(sys.argv[0], run_name="__main__")
