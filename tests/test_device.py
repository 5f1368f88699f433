import pytest
import torch

from segkit.core.errors import InputError
from segkit.runtime.device import Hardware


@pytest.mark.parametrize(("flags", "precision"), [({"avx2": True}, "fp32"), ({"avx512_bf16": True}, "bf16")])
def test_bf16_only_where_the_processor_has_it(monkeypatch, flags, precision):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: flags)
    assert Hardware.choose("cpu").precision == precision


def test_a_missing_device_is_refused():
    with pytest.raises(InputError, match=r"no device 'cuda:99'.*cpu"):
        Hardware.choose("cuda:99")
