"""The cache of decoded images and model outputs. Checkpoints and labels are not in it."""

import shutil
from collections import Counter

from lftl.store.cache_folder import UNPACKED, cached_files, kind_of, remove_file, unpacked_folders


def cache_sizes() -> Counter[str]:
    """The bytes in the cache, by the kind of content."""
    sizes: Counter[str] = Counter()
    for path, size in cached_files().items():
        sizes[kind_of(path)] += size
    return sizes + Counter({UNPACKED: sum(unpacked_folders().values())})


def clear_cache() -> int:
    """Remove all that lftl has cached, and give the number of bytes."""
    files, folders = cached_files(), unpacked_folders()
    for path in files:
        remove_file(path)
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
    return sum(files.values()) + sum(folders.values())
