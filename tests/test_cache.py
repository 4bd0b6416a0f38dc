import os
import time

from qe_ray.cache import cache_path, read_cached, write_cached


def test_a_new_file_displaces_only_those_of_its_kind_that_were_unused_for_30_days(tmp_path, monkeypatch):
    def written(kind, key, days_ago):
        write_cached(path := cache_path(kind, key), [key.encode()])
        return path, time.time() - days_ago * 24 * 3600

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    files = [("int8", "unused", 31), ("int8", "recent", 29), ("int8", "read again", 31), ("kernels", "other", 31)]
    for path, moment in [written(*file) for file in files]:
        os.utime(path, (moment, moment))
    assert read_cached(cache_path("int8", "read again"), mapped=True) == b"read again"
    write_cached(cache_path("int8", "new"), [b"new"])
    assert [key for kind, key, _ in files if not cache_path(kind, key).exists()] == ["unused"]
