"""The tensors of one run through a profile, wherever each of them is."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any, Iterator, Mapping

import numpy as np

from rocmfix.graph.buffers import pad
from rocmfix.packages.runner.arrays import Tensors
from rocmfix.packages.runner.manifest import StoredProfile
from rocmfix.packages.runner.on_device import DeviceArray, DeviceTensors, for_host
from rocmfix.packages.runner.slabs import corner, slab_between


class RunValues(Mapping[str, Any]):
    """Looking a name up gives its padded tensor on the host. So what nobody looks up stays on the device."""

    def __init__(self, profile: StoredProfile, feeds: Tensors) -> None:
        self._profile, self._feeds = profile, feeds
        self._made: Tensors = {}
        self._sent: dict[str, DeviceArray] = {}

    def __getitem__(self, name: str) -> Any:
        value = for_host(self._held(name))
        return pad(value, self._profile.shapes[name]) if self._needs_padding(name) else value

    def __contains__(self, name: object) -> bool:
        return name in self._made or name in self._feeds

    def __iter__(self) -> Iterator[str]:
        return iter({**self._feeds, **self._made})

    def __len__(self) -> int:
        return len({**self._feeds, **self._made})

    def add(self, made: Tensors) -> None:
        self._made.update(made)

    def on_device(self, name: str, tensors: DeviceTensors) -> DeviceArray:
        value = self._held(name)
        padded = self._profile.shapes[name] if self._needs_padding(name) else value.shape
        self._sent[name] = tensors.send(name, value, tuple(padded))
        return self._sent[name]

    def result(self, name: str) -> Any:
        """An output at its true size. If it is on the device, it stays there."""
        profile, made = self._profile, self._made.get(name)
        if not isinstance(made, DeviceArray):
            value = self[name] if name in self._made else copy.copy(self[name])
            if name not in profile.crops:
                return value
            return np.ascontiguousarray(corner(value, self._true_shape(name, value.shape)))
        shape = self._true_shape(name, made.shape)
        start = self._start_of(name, made)
        return replace(
            made,
            shape=shape,
            has_zero_padding=shape == made.shape or name in profile.caches,
            origin=start.origin if start else None,
        )

    def news(self, name: str) -> Any:
        """A tensor on the host. Of a cache, only the positions that this run has appended."""
        made = self._held(name)
        start = self._start_of(name, made) if isinstance(made, DeviceArray) else None
        appended = start and slab_between(start.shape, self._true_shape(name, made.shape), made.shape)
        return made.buffer.read(appended) if appended else self[name]

    def _start_of(self, name: str, made: DeviceArray) -> DeviceArray | None:
        """The input that this output appends to, as far as the programs that have run tell."""
        profile = self._profile
        start = self._sent.get(profile.appends.get(name, ""))
        if start is None or start.buffer.shape != made.shape:
            return None
        if profile.appends_if and not (profile.appends_if in self and self[profile.appends_if].item()):
            return None
        return start if all(size in self for _, size in profile.crops.get(name, ())) else None

    def _true_shape(self, name: str, padded: tuple[int, ...]) -> tuple[int, ...]:
        sizes = {axis: self[size].item() for axis, size in self._profile.crops.get(name, ())}
        return tuple(min(sizes.get(axis, room), room) for axis, room in enumerate(padded))

    def _held(self, name: str) -> Any:
        return self._made[name] if name in self._made else self._feeds[name]

    def _needs_padding(self, name: str) -> bool:
        return name in self._profile.shapes and name not in self._made
