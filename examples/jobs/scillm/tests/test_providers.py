import providers


def test_each_provider_starts_once():
    for name in ("local", "remote", "local"):
        providers.start(name)
    assert providers.STARTED == ["local", "remote"]
