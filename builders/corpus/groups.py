"""What must stay on one side of a split."""

from collections.abc import Iterable


def linked_groups(links: Iterable[list[str]]) -> dict[str, str]:
    """Pictures or speakers that share a conversation form one group, named by the least of their keys.

    >>> linked_groups([["b", "c"], ["d"], ["c", "a"]])
    {'b': 'a', 'c': 'a', 'a': 'a'}
    """
    from scipy.cluster.hierarchy import DisjointSet  # slow to import, and needed only for a validation split

    sets = DisjointSet()
    for keys in links:
        for other in keys[1:]:
            sets.add(keys[0])
            sets.add(other)
            sets.merge(keys[0], other)
    names = {sets[least]: least for least in map(min, sets.subsets())}
    return {key: names[sets[key]] for key in sets}
