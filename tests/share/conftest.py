import pytest


@pytest.fixture
def broker(real_broker):
    return real_broker


@pytest.fixture
def cluster(real_cluster):
    return real_cluster
