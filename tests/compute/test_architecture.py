import pytest

from orchestrator.compute.architecture import MODELS

PARAMETERS = {"gpt-135m": 134_994_432, "gpt2-124m": 124_439_808, "encoder-1.5b": 1_470_455_040}
PARAMETERS |= {"llama-1b": 1_235_814_400, "llama-8b": 8_030_261_248}


@pytest.mark.parametrize(("name", "count"), PARAMETERS.items())
def test_parameter_counts_by_formula_and_as_built(name, count):
    import torch

    from orchestrator.compute import models

    assert MODELS[name].parameters == count
    assert sum(p.numel() for p in models.build(MODELS[name], 1024, torch.device("meta")).parameters()) == count
