"""A data-parallel run that checkpoints, with PyTorch or with sockets alone. It prints its weights.

Usage: training.py torch|sockets CHECKPOINT. It goes no further than the step in the file `limit`,
and says that it is there with the file `at.STEP`, so a test can disturb it between checkpoints.
"""

import hashlib
import os
import pickle
import signal
import sys
import time
from multiprocessing.connection import Client, Listener
from pathlib import Path

STEPS, SAVE_EVERY = 40, 10
RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


class Torch:
    def __init__(self):
        import torch

        torch.distributed.init_process_group("gloo")
        torch.manual_seed(0)
        layers = torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1)
        self.torch, self.model = torch, torch.nn.Sequential(*layers)
        self.parallel = torch.nn.parallel.DistributedDataParallel(self.model)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.05, momentum=0.9)

    def total(self, number):
        tensor = self.torch.tensor([number])
        self.torch.distributed.all_reduce(tensor)
        return tensor.item()

    def learn(self, step):
        torch = self.torch
        batch = torch.randn(32, 8, generator=torch.Generator().manual_seed(step * SIZE + RANK))
        self.optimizer.zero_grad()
        (self.parallel(batch) - batch.sum(1, keepdim=True)).square().mean().backward()
        self.optimizer.step()

    def state(self):
        return self.model.state_dict(), self.optimizer.state_dict()

    def load(self, state):
        self.model.load_state_dict(state[0])
        self.optimizer.load_state_dict(state[1])

    def weights(self):
        return [parameter.tolist() for parameter in self.model.parameters()]


class Sockets:
    def __init__(self):
        address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        self.weight, self.peers = 1, []
        if RANK == 0:
            with Listener(address) as listener:
                self.peers = [listener.accept() for _ in range(SIZE - 1)]
        while RANK and not self.peers:
            try:
                self.peers = [Client(address)]
            except ConnectionRefusedError:
                time.sleep(0.05)

    def total(self, number):
        if RANK:
            self.peers[0].send(number)
            return self.peers[0].recv()
        number += sum(peer.recv() for peer in self.peers)
        for peer in self.peers:
            peer.send(number)
        return number

    def learn(self, step):
        self.weight = self.total(self.weight * (step + 2) + RANK) % (2**61 - 1)

    def state(self):
        return self.weight

    def load(self, state):
        self.weight = state

    weights = state


def main(kind, checkpoint):
    warned, step = [], 0
    signal.signal(signal.SIGTERM, lambda *_: warned.append(True))
    model = {"torch": Torch, "sockets": Sockets}[kind]()
    if checkpoint.exists():
        step, state = pickle.loads(checkpoint.read_bytes())
        model.load(state)
    if RANK == 0:
        print(f"run {os.environ.get('FLUX_TOPO_RESTART')} begins at step {step}", flush=True)
    while step < STEPS:
        if model.total(int(str(step) == Path("limit").read_text().strip())):
            Path(f"at.{step}").touch()
            time.sleep(0.05)
        else:
            model.learn(step)
            step += 1
        must_leave = model.total(len(warned))
        if RANK == 0 and (must_leave or step % SAVE_EVERY == 0):
            checkpoint.with_suffix(".new").write_bytes(pickle.dumps((step, model.state())))
            checkpoint.with_suffix(".new").replace(checkpoint)
        if must_leave:
            return
    if RANK == 0:
        print("weights", hashlib.sha256(repr(model.weights()).encode()).hexdigest())


main(sys.argv[1], Path(sys.argv[2]))
