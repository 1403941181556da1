"""Which number of the history early stopping, or a schedule that waits for a plateau, watches."""

from collections.abc import Collection

from secant.base.errors import ArgumentError, some


def monitored(names: Collection[str], monitor: str | None, mode: str | None, watcher: str) -> str:
    """By default the loss, or where more is better the only metric. That of validation, if there is one."""
    if monitor is None:
        wanted = [name for name in names if not name.startswith("val_") and (name != "loss") == (mode == "max")]
        if len(wanted) != 1:
            raise ArgumentError(
                f'{watcher} with mode="max" needs to know which metric should rise. The history has '
                f'{some(list(names))}. Name it, as in monitor="val_accuracy" with metrics="accuracy".'
            )
        return f"val_{wanted[0]}" if f"val_{wanted[0]}" in names else wanted[0]
    if monitor not in names:
        raise ArgumentError(f"{watcher} monitors {monitor!r}, but the history has {', '.join(map(repr, names))}.")
    if mode == "min" and monitor.endswith("accuracy"):
        raise ArgumentError(f'{watcher} would wait for {monitor!r} to fall. Pass mode="max".')
    return monitor
