from tests.consumer.group.conftest import classic, protocol, proxied, scene

__all__ = ["classic", "protocol", "proxied", "scene"]
