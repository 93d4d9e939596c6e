import pytest

import stitchwork as sw


@pytest.fixture
def gpu():
    try:
        sw.to_device(0, "cuda")
    except sw.DeviceError as error:
        pytest.skip(str(error))
    return "cuda"
