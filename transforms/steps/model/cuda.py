"""What this process has done with CUDA. The driver is asked, so any framework counts."""

import ctypes
import os
import sys


def is_initialized() -> bool:
    """Whether CUDA has been started here. A process that is forked from then on cannot use it."""
    return bool(_devices())


def is_in_use() -> bool:
    """Whether this process has put anything on a GPU."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized() and torch.cuda.memory_reserved():  # on AMD's too
        return True
    flags, is_active = ctypes.c_uint(), ctypes.c_int()
    for driver, device in _devices():
        driver.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(is_active))
        if is_active.value:
            return True
    return False


def _devices() -> list[tuple[ctypes.CDLL, int]]:
    """Neither loads the driver nor starts it. Until it is started, it counts no devices."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return []
    count = ctypes.c_int()
    driver.cuDeviceGetCount(ctypes.byref(count))
    return [(driver, device) for device in range(count.value)]
