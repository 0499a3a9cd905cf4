"""The names by which a failing GPU can be drained."""

import re

import pytest
from support import case, graph_of, xml_of

from fluxsched_py.broker import device_names
from fluxsched_py.topology import uuids
from rlite.errors import InputError

DEVICES = [*[("gpu", str(gpu)) for gpu in range(4)], ("fpga", "left")]
ADDRESSES = {0: "0000:3b:00.0", 1: "0001:3b:00.0", 2: "0000:af:00.0", 3: "0000:af:00.0"}


def named(text):
    return " ".join(name for _, name in device_names.named(text, DEVICES, ADDRESSES, "device"))


@pytest.mark.parametrize(
    ("expected", "texts"),
    [
        ("1", ["gpu:1", "gpu1", "gpu=1", "1", "PCI:0001:3b:00", "00000001:3B:00.0"]),
        ("0 1 3", ["gpu:0-1,3", "0-1,3", "gpu[0-1,3]", "gpu:[0-1,3]"]),
        ("0", ["(PCI:0000:3b:00):", "0000:3b:00.0", "3b:00.0", "gpu:3B:00", "00000000:3B:00.0"]),
        ("2 3", ["PCI:0000:af:00"]),
        ("left", ["fpga:left"]),
    ],
)
def test_forms(expected, texts):
    assert [named(text) for text in texts] == [expected] * len(texts)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gpu:2-4194303", "unknown device 'gpu:4'"),
        ("gpu:3-1", "3-1"),
        ("0000:3b:00.1", "no device at 0000:3b:00.1; gpu:0 is at 0000:3b:00.0, "),
        ("PCI:0000:3b", "unknown device"),
        ("fpga:right", "did you mean 'fpga:left'"),
    ],
)
def test_what_names_nothing_is_refused(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        named(text)


MADE = ["made-nvidia", "made-nvidia-v3", "made-nvswitch", "made-power-v1", "made-amd"]
REAL = ["dgx2", "summit", "power8-v3", "turin-h200", "tioga"]


@pytest.mark.parametrize("name", [case(name) for name in MADE + REAL])
def test_each_uuid_of_a_machine_leads_to_its_gpu(name):
    xml = xml_of(name)
    typed = [
        f"GPU-{it.removeprefix('GPU-').upper()}" for it in re.findall('UUID" value="(.*)"', xml)
    ]
    found = [uuids.address_of(device_names.uuid_in(text), uuids.listing(xml)) for text in typed]
    assert found == [gpu.pci for gpu in graph_of(name).gpus]


@pytest.mark.parametrize(
    "typed", ["GPU-00ce888172edb11f", "GPU-ce888172edb11f", "0xCE888172EDB11F"]
)
def test_leading_zeros_of_a_uuid_make_no_difference(typed):
    listed = uuids.listing('pci_busid="0000:02:00.0" name="AMDUUID" value="ce888172edb11f"')
    assert uuids.address_of(device_names.uuid_in(typed), listed) == "0000:02:00.0"


def test_a_uuid_of_zeros_names_no_gpu():
    assert not uuids.listing(f'pci_busid="0000:02:00.0" name="AMDUUID" value="{"0" * 16}"')
