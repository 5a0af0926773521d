"""A summary of the solves that a script made, by method."""

#: For each method: ``solves``, ``largest_error_estimate`` and ``seconds``.
Statistics = dict[str, dict[str, float]]


def merge_statistics(total: Statistics, addition: Statistics) -> None:
    """Add the solves in `addition` to `total`, in place."""
    for method, entry in addition.items():
        previous = total.get(method, dict.fromkeys(entry, 0))
        total[method] = {
            name: max(previous[name], value)
            if name.startswith("largest")
            else previous[name] + value
            for name, value in entry.items()
        }
