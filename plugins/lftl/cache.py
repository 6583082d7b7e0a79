"""The cache of decoded images and model outputs. Checkpoints and labels are not in it."""

from collections import Counter

from lftl.store.cache_folder import cached_files, kind_of, remove_file


def cache_sizes() -> Counter[str]:
    """The bytes in the cache, by the kind of content."""
    sizes: Counter[str] = Counter()
    for path, size in cached_files().items():
        sizes[kind_of(path)] += size
    return sizes


def clear_cache() -> int:
    """Remove all that lftl has cached, and give the number of bytes."""
    files = cached_files()
    for path in files:
        remove_file(path)
    return sum(files.values())
