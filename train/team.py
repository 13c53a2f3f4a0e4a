"""What the processes of one run share. A lone process is a team of one, so the algorithm has no second path."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from safestep.runtime.errors import SafestepError


class RankLost(SafestepError):
    """Another process of the run has ended."""


class Team:
    def __init__(self, rank: int = 0, size: int = 1, local_rank: int = 0, local_size: int = 1) -> None:
        """The local figures count the processes on this host."""
        self.rank, self.size, self.local_rank, self.local_size = rank, size, local_rank, local_size
        self.leads = rank == 0

    def mean(self, values: np.ndarray) -> np.ndarray:
        shared = torch.tensor(values, dtype=torch.float64)
        self.average_in_place(shared)
        return shared.numpy()

    def moments(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Mean and variance down the rows of every process, each of which brings as many."""
        mean = self.mean(rows.mean(axis=0, dtype=np.float64))
        deviation = rows - mean.astype(rows.dtype)
        return mean, self.mean(np.square(deviation, out=deviation).mean(axis=0, dtype=np.float64))

    def average_in_place(self, tensor: Tensor) -> None:
        if self.size > 1:
            with self._contact():
                dist.all_reduce(tensor)
            tensor /= self.size

    def gather(self, value: Any) -> list[Any]:
        """Every process's `value` (tensors and plain data), by rank. Unlike all_gather_object, it runs no pickle."""
        if self.size == 1:
            return [value]
        torch.save(value, buffer := io.BytesIO())
        own = torch.frombuffer(buffer.getbuffer(), dtype=torch.uint8)
        sizes = torch.zeros(self.size, dtype=torch.int64)
        sizes[self.rank] = len(own)
        with self._contact():
            dist.all_reduce(sizes)
            parts = [torch.empty(int(sizes.max()), dtype=torch.uint8) for _ in sizes]
            dist.all_gather(parts, torch.nn.functional.pad(own, (0, int(sizes.max()) - len(own))))
        return [
            torch.load(io.BytesIO(part[:size].numpy().tobytes()), map_location="cpu", weights_only=True)
            for part, size in zip(parts, sizes, strict=True)
        ]

    def concatenate(self, rows: np.ndarray) -> np.ndarray:
        return torch.cat(self.gather(torch.from_numpy(rows))).numpy()

    @contextmanager
    def _contact(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise RankLost(f"rank {self.rank} lost contact with another of the {self.size} processes") from error
