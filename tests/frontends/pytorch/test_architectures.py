import numpy as np
import pytest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["bert", "t5", "mt5", "deberta_v3", "detr", "table_transformer", "mask2former"])
def test_a_small_model_matches_eager(architectures, models, torch, name):
    model, inputs = getattr(architectures, name)()
    program = torch.export.export(model.eval(), (), inputs)
    # Other data than the traced, so that nothing can have been fixed to that.
    inputs = {key: given.flip(-1) if torch.is_tensor(given) else given for key, given in inputs.items()}
    found = models.run(program, inputs)
    with torch.no_grad():
        expected = {key: tensor.numpy() for key, tensor in model(**inputs).items() if torch.is_tensor(tensor)}
    assert any("logits" in key for key in expected)
    for key, array in expected.items():
        np.testing.assert_allclose(found[key], array, rtol=0, atol=1e-3 * np.abs(array).max(), err_msg=key, strict=True)
