"""What ROCm's `amdsmi` adds to sysfs: XGMI, throttling, NAKs and sensors."""

from collections import Counter
from typing import Any

from orchestrator.hardware import Unreadable
from orchestrator.hardware.pci import generation_at
from orchestrator.model.amd import BadPages

THROTTLE_REASONS = {
    "PROCHOT": "active_prochot_thrm",
    "the power cap": "active_ppt_pwr",
    "the socket's temperature": "active_socket_thrm",
    "the voltage regulator's temperature": "active_vr_thrm",
    "the memory's temperature": "active_hbm_thrm",
}
_RETIRED, _PENDING, _FAILED = range(3)


class Amdsmi:
    """Wraps amdsmi, by PCI address. Unknown values are None. Raises Unreadable if the library does not start."""

    def __init__(self) -> None:
        try:
            import amdsmi
        except ImportError:
            raise Unreadable("amdsmi is not installed on the node") from None
        except (OSError, KeyError, AttributeError) as error:  # Its C library is missing, or of another release.
            raise Unreadable(f"amdsmi cannot load its library: {error}") from None
        self._api: Any = amdsmi
        try:
            self._api.amdsmi_init()
            handles = self._api.amdsmi_get_processor_handles()
            # Reversed, since a GPU's partitions may share its address, and only the first has its sensors.
            self._handles = {self._api.amdsmi_get_gpu_device_bdf(handle): handle for handle in reversed(handles)}
        except self._api.AmdSmiException as error:
            raise Unreadable(f"amdsmi does not start: {' '.join(str(error).split())}") from None
        if not self._handles:
            raise Unreadable("amdsmi lists no GPU")

    def lists(self, address: str) -> bool:
        return address in self._handles

    def _ask(self, name: str, address: str, *arguments: object) -> Any:
        """Calls `amdsmi_get_<name>`. Returns None if this release lacks the function, or if it raises."""
        function = getattr(self._api, f"amdsmi_get_{name}", None)
        try:
            return _known(function(self._handles[address], *arguments)) if function else None
        except (self._api.AmdSmiException, KeyError, ValueError):
            return None

    def _fields(self, name: str, address: str, *arguments: object) -> dict[str, Any]:
        return self._ask(name, address, *arguments) or {}

    def driver(self, address: str) -> str | None:
        return self._fields("gpu_driver_info", address).get("driver_version")

    def state(self, address: str) -> dict[str, Any]:
        """Returns the fields of GpuHealth and AmdState that the library knows."""
        name = self._fields("gpu_asic_info", address).get("market_name", "0x")
        caps = self._fields("power_cap_info", address)
        temperature, power, clock = self.sensors(address)
        state = {
            "name": None if name.startswith("0x") else name,  # For a model that it lacks, it gives the device id.
            "temperature_c": temperature,
            "power_w": power,
            "sm_clock_mhz": clock,
            "power_limit_w": caps.get("power_cap", 0) / 1e6 or None,
            "default_power_limit_w": caps.get("default_power_cap", 0) / 1e6 or None,
            "reports_throttling": self.throttling(address) is not None,
        }
        return dict(_known(state | self._memory(address) | self._pcie(address) | self._xgmi(address)))

    def _memory(self, address: str) -> dict[str, Any]:
        """Returns ECC counts and bad pages. A zero count becomes None, since amdsmi omits blocks it cannot read."""
        totals, pages = self._fields("gpu_total_ecc_count", address), self._ask("gpu_bad_page_info", address)
        found = {
            "ecc_uncorrected": totals.get("uncorrectable_count") or None,
            "ecc_corrected": totals.get("correctable_count") or None,
            "ecc_deferred": totals.get("deferred_count") or None,
        }
        if isinstance(pages, list):
            counts = Counter(page["status"] for page in pages)
            found["bad_pages"] = BadPages(retired=counts[_RETIRED], pending=counts[_PENDING], failed=counts[_FAILED])
        return found

    def _pcie(self, address: str) -> dict[str, Any]:
        link = self._fields("pcie_info", address).get("pcie_metric", {})
        return {
            "pcie_width": link.get("pcie_width") or None,
            "pcie_generation": generation_at(link.get("pcie_speed", 0) / 1000),
            "pcie_replays": link.get("pcie_replay_count"),
            "pcie_naks_sent": link.get("pcie_nak_sent_count"),
            "pcie_naks_received": link.get("pcie_nak_received_count"),
        }

    def _xgmi(self, address: str) -> dict[str, Any]:
        status = self._fields("gpu_xgmi_link_status", address).get("status", ())
        links = "".join(letter for letter in status if letter != "N/A")
        # A driver that does not know a link's state gives the value that stands for disabled.
        return {"xgmi_links": links, "nvlinks_up": links.count("U")} if links.strip("X") else {}

    def sensors(self, address: str) -> tuple[float | None, float | None, float | None]:
        """Temperature, power and clock. MI300 has no edge sensor, and MI200 only an average of its power."""
        api, power = self._api, self._fields("power_info", address)
        return (
            self._ask("temp_metric", address, api.AmdSmiTemperatureType.HOTSPOT, api.AmdSmiTemperatureMetric.CURRENT),
            power.get("current_socket_power") or power.get("average_socket_power"),
            self._fields("clock_info", address, api.AmdSmiClkType.GFX).get("clk"),
        )

    def busy_percent(self, address: str) -> int | None:
        return self._fields("gpu_activity", address).get("gfx_activity")

    def throttling(self, address: str) -> list[str] | None:
        """Returns the reasons for throttling that are active now, or None if unknown. It takes a tenth of a second."""
        status = self._fields("violation_status", address)
        if THROTTLE_REASONS["PROCHOT"] not in status:
            return None
        return [reason for reason, flag in THROTTLE_REASONS.items() if status.get(flag)]


def _known(answer: Any) -> Any:
    """Drops the entries that are None or "N/A"."""
    if isinstance(answer, dict):
        return {key: _known(value) for key, value in answer.items() if value not in (None, "N/A")}
    return None if answer == "N/A" else answer
