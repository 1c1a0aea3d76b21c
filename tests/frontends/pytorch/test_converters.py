import numpy as np
import pytest

pytestmark = pytest.mark.slow

GROUPS = "unary binary promotion fills reductions movement indexing layers attention sampling".split()  # noqa: SIM905


@pytest.mark.parametrize("group", GROUPS)
def test_operators_match_eager(models, cases, group):
    models.assert_matches_eager(*getattr(cases, group)())


def test_the_core_set_is_covered_but_for_what_the_manual_lists(torch):
    from tunewright.frontends.pytorch.node import CONVERTERS

    names = [name[6:].partition(".") for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    overloads = [getattr(getattr(torch.ops.aten, name), overload or "default") for name, _, overload in names]
    core = {entry for entry in overloads if torch.Tag.core in entry.tags and not entry._schema.is_mutable}
    left = {entry.__name__.removesuffix(".default") for entry in core - set(torch.export.default_decompositions())}
    missing = {name for name in left - set(CONVERTERS) if not name.startswith("sym_") and "backward" not in name}
    assert missing - {"grid_sampler_2d"} == {"_fft_c2r", "_fft_r2c", "nonzero", "rand", "randn", "randperm"}


def test_constant_inputs_give_what_run_time_inputs_give(models, cases, torch):
    function, *inputs = cases.indexing()
    found = models.run(models.export(lambda unused: function(*inputs), torch.zeros(1)), torch.zeros(1))
    models.assert_same(found, function(*inputs))


def test_sum_without_a_dim_is_a_scalar_and_keepdim_may_be_positional(models, torch):
    found = models.assert_matches_eager(lambda x: (x.sum(), x.sum(1, True)), torch.arange(6.0).reshape(2, 3))
    assert [array.tolist() for array in found.values()] == [15, [[3], [12]]]


def test_var_honours_its_correction_and_remainder_is_floored(models, torch):
    def function(x):
        return *(x.var(correction=correction) for correction in (0, 1, 2)), x.remainder(3), x.long().remainder(3)

    *variances, floats, integers = models.assert_matches_eager(function, torch.tensor([-4.0, -1, 1, 4])).values()
    np.testing.assert_allclose(variances, [34 / 4, 34 / 3, 34 / 2], rtol=1e-6)
    assert floats.tolist() == integers.tolist() == [2, 2, 1, 1]


def test_a_fill_that_is_the_only_output_is_written(models, torch):
    x = torch.randn(2, 3)
    found = models.assert_matches_eager(lambda x: x.fill_(2), x)
    assert found["output"].tolist() == [[2, 2, 2]] * 2
    assert not (x == 2).any()
