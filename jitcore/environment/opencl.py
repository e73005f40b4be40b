"""What an OpenCL device has to offer."""

from __future__ import annotations

import enum
import re
from dataclasses import dataclass, replace
from typing import Any, Self

from jitcore.errors import error_like

_VERSIONS = ((1, 0), (1, 1), (1, 2), (2, 0), (2, 1), (2, 2), (3, 0))


class DeviceType(enum.IntFlag):
    """OpenCL's own bits."""

    DEFAULT = 1
    CPU = 2
    GPU = 4
    ACCELERATOR = 8
    ALL = 15


def version_in(text: str) -> tuple[int, int]:
    match = re.search(r"(\d+)\.(\d+)", text)
    return (int(match[1]), int(match[2])) if match else (0, 0)


@dataclass(frozen=True)
class CLEnvironmentOptions:
    """Selects the `opencl` backend, on the first device that qualifies; GPUs are tried first."""

    version: tuple[int, int] = (1, 2)
    device_type: DeviceType = DeviceType.ALL
    require_compiler: bool = True
    require_gl: bool = False
    require_fp64: bool = False
    require_fp16: bool = False

    def __post_init__(self) -> None:
        if self.version not in _VERSIONS:
            known = ", ".join(f"{major}.{minor}" for major, minor in _VERSIONS)
            raise error_like(ValueError, f"the OpenCL version must be one of {known}, not {self.version}")

    @staticmethod
    def builder() -> Builder:
        return Builder()

    def refusal(self, device: Any) -> str | None:
        """Why a pyopencl device does not qualify, if it does not."""
        extensions = set(device.extensions.split())
        # Few drivers set the default bit; it stands for the first device of a platform.
        kind = device.type | DeviceType.DEFAULT * (device == device.platform.get_devices()[0])
        wanted = " or ".join(str(member.name) for member in DeviceType(self.device_type)) or "allowed"
        tests = [
            (device.available, "it is not available"),
            (kind & self.device_type, f"its type is not {wanted}"),
            (device.compiler_available or not self.require_compiler, "it has no compiler"),
            (
                extensions & {"cl_khr_gl_sharing", "cl_APPLE_gl_sharing"} or not self.require_gl,
                "it cannot share with OpenGL",
            ),
            (
                version_in(device.version) >= self.version,
                "it is older than OpenCL {}.{}".format(*self.version),
            ),
            (device.double_fp_config or not self.require_fp64, "it has no float64"),
            ("cl_khr_fp16" in extensions or not self.require_fp16, "it has no float16"),
        ]
        return next((reason for passed, reason in tests if not passed), None)


class Builder:
    """Each method returns the builder. Those that name a device type replace the type set before."""

    def __init__(self) -> None:
        self._options = CLEnvironmentOptions()

    def _set(self, **changes: Any) -> Self:
        self._options = replace(self._options, **changes)
        return self

    def set_cl_version(self, version: str | float | tuple[int, int], minor: int | None = None) -> Self:
        """The oldest version to accept: "2.0", 2.0, (2, 0) or 2, 0."""
        text = str(version) if minor is None else f"{version}.{minor}"
        return self._set(version=version if isinstance(version, tuple) else version_in(text))

    def device_mask(self, mask: int) -> Self:
        """Accepts any of the `DeviceType`s in `mask`."""
        return self._set(device_type=DeviceType(mask & DeviceType.ALL))

    def device_default(self) -> Self:
        return self.device_mask(DeviceType.DEFAULT)

    def device_cpu(self) -> Self:
        return self.device_mask(DeviceType.CPU)

    def device_gpu(self) -> Self:
        return self.device_mask(DeviceType.GPU)

    def device_accelerator(self) -> Self:
        return self.device_mask(DeviceType.ACCELERATOR)

    def set_require_compiler(self, required: bool = True) -> Self:
        return self._set(require_compiler=required)

    def set_require_gl(self, required: bool = True) -> Self:
        return self._set(require_gl=required)

    def set_require_fp64(self, required: bool = True) -> Self:
        return self._set(require_fp64=required)

    def set_require_fp16(self, required: bool = True) -> Self:
        return self._set(require_fp16=required)

    def build(self) -> CLEnvironmentOptions:
        return self._options
