"""How many slots each GPU has room for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from magi_fuzz.errors import DeviceBusy
from magi_fuzz.workers.worker import Worker

# A slot has up to four processes at once, each with a context of some 500 MiB, beside its tensors.
_BYTES_A_SLOT = 5 << 29


def measure_room(devices: Sequence[str], worker: Worker, notes: list[str]) -> dict[str, int]:
    """Without the GPUs that have none. Raises DeviceBusy if that leaves nothing."""
    room, refusals = {}, []
    with worker.another() as prober:  # its context on each GPU goes with it
        for device in devices:
            try:
                free = prober.jobs().free_bytes(device)
            except DeviceBusy as refusal:
                refusals.append(str(refusal))
                continue
            if slots := int(min(free / _BYTES_A_SLOT, 1000)):
                room[device] = slots
            else:
                refusals.append(
                    f"{device} has {free / 2**30:.1f} GiB free, and a run needs {_BYTES_A_SLOT / 2**30:g}. "
                    "Stop what else runs on it, or choose another with --device"
                )
    if not room:
        raise DeviceBusy(refusals[0])
    notes += [f"One GPU is left out: {refusal}." for refusal in refusals]
    return room


def fitted(seats: Sequence[str], room: Mapping[str, int], notes: list[str]) -> list[str]:
    """The seats that there is room for."""
    kept = [device for at, device in enumerate(seats) if seats[:at].count(device) < room.get(device, len(seats))]
    if len(kept) < len(seats):
        notes.append(f"The GPUs' free memory holds only {len(kept)} of {len(seats)} workers.")
    return kept
