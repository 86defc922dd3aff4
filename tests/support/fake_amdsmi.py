"""AMD Instinct GPUs, as amdsmi 7.0.2, sysfs and ROCm's torch each show them.

The real `amdsmi` cannot be imported without ROCm's C library, so the whole module is replaced.
"""

import enum
import sys
import types
import uuid

HEALTHY = {
    "pci": "0000:1b:00.0",
    "pci_id": "1002:74a1",
    "name": "AMD Instinct MI300X",
    "torch_name": None,  # Where it is not `name`.
    "arch": "gfx942",
    "has_id": True,
    "driver": "amdgpu",
    "listed": True,  # By amdsmi.
    "partition": "SPX",
    "ecc": (0, 0, 0),  # Uncorrected, corrected, deferred.
    "bad_pages": "",  # A letter for each: R, P or F.
    "xgmi": "XUUUUUUU",
    "xgmi_error": None,
    "pcie": (32, 16),  # GT/s and lanes.
    "replays": 0,
    "naks": (0, 0),  # Sent and received.
    "violations": (),  # Those that are active, like "prochot_thrm" or "ppt_pwr".
    "activity": 0,
    "temperature": 44,
    "power": 140,
    "power_cap": 750,
    "clock": 2100,
    "vram": (),  # The bytes that each process holds.
}
GUEST = {"pci_id": "1002:74b5", "name": "AMD Instinct MI300X VF", "partition": None} | dict.fromkeys(
    ("ecc", "bad_pages", "xgmi", "replays", "naks", "violations", "power_cap")
)
DRIVER = "6.14.14"
_VIOLATIONS = ("prochot_thrm", "ppt_pwr", "socket_thrm", "vr_thrm", "hbm_thrm")


def gpu(**changes):
    """A value of None is one that the GPU does not support."""
    return HEALTHY | changes


def guest(**changes):
    """A virtual function, which answers little."""
    return gpu(**GUEST | changes)


def _location(state):
    domain, bus, device = (int(part, 16) for part in state["pci"].partition(".")[0].split(":"))
    return domain, bus, device


def unique_id(state):
    """From the key "unique_id", which GPUs of several machines need, or else from the address."""
    domain, bus, _ = _location(state)
    return state.get("unique_id") or f"5f1c9a3e{domain:04x}{bus:04x}"


class AmdSmiException(Exception):
    pass


def _or_na(value):
    return "N/A" if value is None else value


def _needs(state, key):
    if state[key] is None:
        raise AmdSmiException("Error code:\n\t2 | AMDSMI_STATUS_NOT_SUPPORTED - Feature not supported")
    return state[key]


def _pcie_info(state):
    (speed, width), (sent, received) = _needs(state, "pcie"), state["naks"] or (None, None)
    metric = {"pcie_width": width, "pcie_speed": int(speed * 1000), "pcie_replay_count": state["replays"]}
    metric |= {"pcie_nak_sent_count": sent, "pcie_nak_received_count": received}
    return {
        "pcie_static": {"max_pcie_width": 16, "max_pcie_speed": 32000, "slot_type": "OAM"},
        "pcie_metric": {key: _or_na(value) for key, value in metric.items()},
    }


_GETTERS = {
    "gpu_device_bdf": lambda state: state["pci"],
    "gpu_driver_info": lambda _: {"driver_name": "amdgpu", "driver_version": DRIVER, "driver_date": "N/A"},
    "gpu_asic_info": lambda state: {"market_name": _or_na(state["name"]), "device_id": f"0x{state['pci_id'][5:]}"},
    # As the real one, it gives zeros where it can read no block.
    "gpu_total_ecc_count": lambda state: dict(
        zip(("uncorrectable_count", "correctable_count", "deferred_count"), state["ecc"] or (0, 0, 0), strict=True)
    ),
    "gpu_bad_page_info": lambda state: [
        {"value": n, "page_address": n, "page_size": 4096, "status": "RPF".index(letter)}
        for n, letter in enumerate(_needs(state, "bad_pages"))
    ],
    "pcie_info": _pcie_info,
    "violation_status": lambda state: {f"active_{one}": one in _needs(state, "violations") for one in _VIOLATIONS},
    "gpu_activity": lambda state: {"gfx_activity": _or_na(state["activity"]), "mm_activity": "N/A"},
    "temp_metric": lambda state, _sensor, _metric: _needs(state, "temperature"),
    "power_info": lambda state: {"current_socket_power": _or_na(state["power"]), "average_socket_power": "N/A"},
    "power_cap_info": lambda state: {"power_cap": _needs(state, "power_cap") * 10**6, "default_power_cap": 750 * 10**6},
    "clock_info": lambda state, _clock: {"clk": _or_na(state["clock"]), "max_clk": 2100},
}


def install(monkeypatch, gpus):
    """Returns the module, from which a test can take what an older release lacks."""

    def handles():
        return [one for one in gpus if one["listed"] and one["driver"] == "amdgpu"]

    def xgmi_link_status(state):
        """As the real one, it stops after as many links as it has GPUs."""
        links = list(_needs(state, "xgmi"))[: len(handles())]
        return {"status": links, "total_links": len(links)}

    module = types.ModuleType("amdsmi")
    vars(module).update(
        {f"amdsmi_get_{name}": getter for name, getter in _GETTERS.items()},
        AmdSmiException=AmdSmiException,
        AmdSmiTemperatureType=enum.IntEnum("AmdSmiTemperatureType", "EDGE HOTSPOT", start=0),
        AmdSmiTemperatureMetric=enum.IntEnum("AmdSmiTemperatureMetric", "CURRENT", start=0),
        AmdSmiClkType=enum.IntEnum("AmdSmiClkType", "GFX", start=0),
        amdsmi_init=lambda: None,
        amdsmi_get_processor_handles=handles,
        amdsmi_get_gpu_xgmi_link_status=xgmi_link_status,
    )
    monkeypatch.setitem(sys.modules, "amdsmi", module)
    return module


def sysfs_files(state):
    """The files of its PCI folder, by relative path."""
    vendor, device = state["pci_id"].split(":")
    speed, width = state["pcie"] or (None, 255)
    files = {
        "class": "0x120000",
        "vendor": f"0x{vendor}",
        "device": f"0x{device}",
        "current_link_speed": f"{speed:.1f} GT/s PCIe" if speed else "Unknown",
        "current_link_width": str(width),
        "max_link_speed": "32.0 GT/s PCIe",
        "max_link_width": "16",
    }
    return files | _files_of_the_driver(state) if state["driver"] == "amdgpu" else files


def _files_of_the_driver(state):
    ecc, pages = state["ecc"], state["bad_pages"]
    files = {
        "unique_id": unique_id(state) if state["has_id"] else None,
        "product_name": state["name"],
        "serial_number": f"6924{unique_id(state)[-8:]}" if state["has_id"] else None,
        "vbios_version": "113-M3000100-102",
        "current_compute_partition": state["partition"],
        "pcie_replay_count": state["replays"],
        "xgmi_error": state["xgmi_error"],
        "ras/umc_err_count": ecc and "ue: {}\nce: {}\nde: {}".format(*ecc),
        "ras/gfx_err_count": ecc and "ue: 0\nce: 0",
        "ras/gpu_vram_bad_pages": pages and "\n".join(f"0x{n:08x} : 0x00001000 : {p}" for n, p in enumerate(pages)),
        f"drm/{_render_node(state)}/dev": "226:128",
    }
    return {path: str(text) for path, text in files.items() if text is not None}


def _render_node(state):
    return f"renderD{128 + sum(_location(state))}"


def machine_files(gpus):
    """The files outside their PCI folders, by path from the root: the driver's version, device nodes and KFD's."""
    files, kfd = {"sys/module/amdgpu/version": DRIVER}, "sys/class/kfd/kfd"
    for n, state in enumerate(one for one in gpus if one["driver"] == "amdgpu"):
        domain, bus, device = _location(state)
        files[f"dev/dri/{_render_node(state)}"] = ""
        files[f"{kfd}/topology/nodes/{n + 2}/gpu_id"] = str(5000 + n)
        files[f"{kfd}/topology/nodes/{n + 2}/properties"] = f"location_id {bus << 8 | device << 3}\ndomain {domain}"
        files |= {f"{kfd}/proc/{900 + pid}/vram_{5000 + n}": str(size) for pid, size in enumerate(state["vram"])}
    return files


def write(root, gpus):
    """A machine with only these GPUs, each straight on the bus."""
    files = machine_files(gpus)
    for state in gpus:
        files |= {f"sys/bus/pci/devices/{state['pci']}/{path}": text for path, text in sysfs_files(state).items()}
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(f"{text}\n")
    for state in gpus:
        link = root / f"sys/bus/pci/devices/{state['pci']}/driver"
        link.unlink(missing_ok=True)
        if state["driver"]:
            link.symlink_to(f"../../drivers/{state['driver']}")


def torch_properties(state):
    """As `torch.cuda.get_device_properties`. Its UUID is the ASCII of KFD's id, which need not be that of sysfs."""
    domain, bus, device = _location(state)
    kfd_id = unique_id(state)[::-1] if state["has_id"] else "XX"
    return types.SimpleNamespace(
        name=state["torch_name"] or state["name"],
        uuid=uuid.UUID(bytes=kfd_id.encode().ljust(16, b"\0")),
        gcnArchName=f"{state['arch']}:sramecc+:xnack-",
        total_memory=192 * 2**30,
        pci_domain_id=domain,
        pci_bus_id=bus,
        pci_device_id=device,
    )
