"""From a total batch size to gradient accumulation."""

from polycorpus.arguments import check_whole
from polycorpus.errors import OptionError


def accumulation_steps(total_batch_size: int, per_device_batch_size: int, world_size: int = 1) -> int:
    """Return the `gradient_accumulation_steps` at which an update has `total_batch_size` rows, on all devices.

    Args:
        total_batch_size: Rows in one update.
        per_device_batch_size: Rows that one device takes at a time.
        world_size: The number of devices.

    >>> accumulation_steps(2048, 128, world_size=4)
    4
    """
    check_whole("total_batch_size", total_batch_size)
    check_whole("per_device_batch_size", per_device_batch_size)
    check_whole("world_size", world_size)
    at_once = per_device_batch_size * world_size
    steps, rest = divmod(total_batch_size, at_once)
    if rest:
        nearest = " or ".join(str(count * at_once) for count in (steps, steps + 1) if count)
        raise OptionError(
            f"A total batch size of {total_batch_size} is not a multiple of {at_once}: {per_device_batch_size} rows "
            f"a device on {world_size} device(s). Change the size per device, or make the total {nearest}."
        )
    return steps
