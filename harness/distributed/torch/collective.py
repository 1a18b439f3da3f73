"""The collective of a PyTorch trial with several slots: Gloo for the CPU's tensors, NCCL for a GPU's."""

import atexit
import os
import pickle
import socket
import struct
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray

from harness.distributed import hosts
from harness.distributed.torch import rendezvous
from harness.errors import HarnessError
from harness.job.spec import Slot

T = TypeVar("T")

# A rank may wait this long for another that builds a dataset. It is the launcher that notices a dead rank.
_TIMEOUT = timedelta(days=14)
_SOON = timedelta(seconds=1)
_INTERFACE_VARIABLES = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")
_GATHERING = -1
# A value this small, such as a vote, travels with its length and needs no second message.
_MAX_SHORT_BYTES = 48
_HEAD = struct.Struct(f"qq{_MAX_SHORT_BYTES}s")


class TorchCollective:
    """Joins the ranks that this process's environment variables describe.

    The default process group is left to the trial's own code, such as `SyncBatchNorm`.
    """

    def __init__(self) -> None:
        self.slot = rendezvous.slot_in(os.environ)
        if torch.cuda.is_available():
            # torchrun shows a rank all GPUs, and the harness only its own.
            torch.cuda.set_device(self.slot.local_rank % torch.cuda.device_count())
        self._owns_default_group = not dist.is_initialized()
        self._store = _start_default_group(self.slot) if self._owns_default_group else None
        self._meetings = 0
        # Apart, because a rank starts to exchange gradients whenever its own are ready.
        self.gradient_group = dist.new_group(timeout=_TIMEOUT)
        self._group = dist.new_group(backend="gloo", timeout=_TIMEOUT)
        atexit.register(self._leave)
        self.has_gpus = any(self.gather(torch.cuda.is_available()))

    def gather(self, value: T) -> list[T]:
        pickled = pickle.dumps(value)
        lengths, starts = self._meet(_GATHERING, len(pickled), pickled)
        if max(lengths) <= _MAX_SHORT_BYTES:
            return list(map(pickle.loads, starts))
        gathered, work = self._all_gather(pickled.ljust(max(lengths)))
        work.wait()
        return [pickle.loads(each.numpy()) for each in gathered]

    def gather_number(self, number: int, occasion: int) -> list[int]:
        """Every rank's `number`. Raises, and does not wait for ever, if a rank is at another `occasion`."""
        return self._meet(occasion, number)[0]

    def _meet(self, occasion: int, number: int, start: bytes = b"") -> tuple[list[int], list[bytes]]:
        self._meetings += 1
        gathered, work = self._all_gather(_HEAD.pack(occasion, number, start))
        if not _ends_soon(work) and self._store is not None:
            self._store.set(f"gathering/{self._meetings}", "")
        work.wait()
        occasions, numbers, starts = zip(*(_HEAD.unpack(each.numpy()) for each in gathered), strict=True)
        if len(set(occasions)) > 1:
            raise out_of_step_error()
        return list(numbers), list(starts)

    def wait_for_gradients(self, work: Any) -> None:
        """For an exchange that takes the place of `gather_number`. Raises if a rank waits there instead."""
        self._meetings += 1
        while not _ends_soon(work):
            if self._store is not None and self._store.check([f"gathering/{self._meetings}"]):
                raise out_of_step_error()

    def broadcast(self, array: NDArray[Any]) -> NDArray[Any]:
        # As bytes, because PyTorch knows only some dtypes.
        copy = np.array(array, order="C")
        if copy.size:
            dist.broadcast(torch.from_numpy(copy.reshape(-1).view(np.uint8)), 0, self._group)
        return copy

    def _all_gather(self, message: bytes) -> tuple[list[torch.Tensor], Any]:
        own = torch.frombuffer(bytearray(message), dtype=torch.uint8)
        gathered = [torch.empty_like(own) for _ in range(self.slot.size)]
        return gathered, dist.all_gather(gathered, own, self._group, async_op=True)

    def _leave(self) -> None:
        """A group's threads can abort the process if they outlive the interpreter."""
        del self.gradient_group, self._group, self._store
        if self._owns_default_group and dist.is_initialized():
            dist.destroy_process_group()


def out_of_step_error() -> HarnessError:
    return HarnessError(
        "the ranks are out of step: one exchanges gradients where another does not. In each batch, every "
        "rank must call context.backward() and context.step_optimizer() equally often. To leave out a loss, "
        "multiply it by 0."
    )


def _ends_soon(work: Any) -> bool:
    """Raises if the work has failed."""
    try:
        work.wait(_SOON)
    except RuntimeError:
        if not work.is_completed():
            return False
        work.wait()
    return True


def _start_default_group(slot: Slot) -> Any:
    """Returns its store."""
    rank, size = slot.rank, slot.size
    store = _open_store(rank, size)
    store.set(f"has nccl/{rank}", str(torch.cuda.is_available() and dist.is_nccl_available()))
    has_nccl = all(store.get(f"has nccl/{each}") == b"True" for each in range(size))
    backend = "cpu:gloo,cuda:nccl" if has_nccl else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=_TIMEOUT)
    return store


def _open_store(rank: int, size: int) -> Any:
    """Also chooses the network interface. Left alone, Gloo and NCCL would listen on a public one."""
    timeout = timedelta(seconds=rendezvous.JOIN_TIMEOUT_S)
    if rendezvous.is_under_torchrun(os.environ):
        return next(dist.rendezvous("env://", rank, size, timeout=timeout))[0]
    if path := rendezvous.store_file_in(os.environ):
        os.environ.update(dict.fromkeys(_INTERFACE_VARIABLES, hosts.interface_with(hosts.LOOPBACK)))
        store = dist.FileStore(path, size)
        store.set_timeout(timeout)
        return store
    launcher = rendezvous.Launcher.named_in(os.environ)
    address = hosts.own_address_towards(launcher.address)
    for name in _INTERFACE_VARIABLES:
        os.environ[name] = os.environ.get(name) or hosts.interface_with(address)
    if rank > 0:
        return dist.TCPStore(*launcher.find_store(), size, timeout=timeout)
    # A socket of the store's own would listen on every address.
    listener = socket.create_server((address, 0), backlog=socket.SOMAXCONN)
    port = listener.getsockname()[1]
    launcher.announce_store(address, port)
    return dist.TCPStore(address, port, size, True, timeout, master_listen_fd=listener.detach())
