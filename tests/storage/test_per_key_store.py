from launcher.storage.per_key_store import PerKeyStore


def test_it_forgets_what_was_used_longest_ago():
    store = PerKeyStore(max_bytes=2500)
    store.put(b"key", dict.fromkeys("ab", "x" * 1000))
    store.get(b"key", "a")
    store.put(b"key", {"c": "x" * 1000, "too large": "x" * 9000})
    kept = [it for it in ("a", "b", "c", "too large") if store.get(b"key", it) is not None]
    assert kept == ["a", "c"]


def test_owners_do_not_see_each_other():
    store = PerKeyStore(max_bytes=2500)
    store.put(b"one", {"a": 1})
    assert (store.get(b"one", "a"), store.get(b"two", "a")) == (1, None)
