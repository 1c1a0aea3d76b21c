import pytest

import tunewright as tw

pytestmark = pytest.mark.slow


@pytest.fixture
def exported(torch):
    class Pair(torch.nn.Module):
        def forward(self, x, y):
            rows, columns = x.shape
            joined = x.reshape(rows * columns)[: columns - 1].sum() / columns + y.view(2, rows).t()
            return joined + torch.arange(rows)[:, None], torch.zeros_like(x), rows

    batch = torch.export.Dim("batch", max=16)
    shapes = {"x": {0: batch, 1: torch.export.Dim("length", min=4)}, "y": {0: 2 * batch}}
    return Pair(), torch.export.export(Pair(), (torch.randn(3, 5), torch.randn(6)), dynamic_shapes=shapes)


def test_sizes_are_bound_by_any_of_their_names(exported, models, torch, tmp_path):
    model, program = exported
    torch.export.save(program, tmp_path / "pair.pt2")
    symbols = [str(size) for size in next(iter(program.graph.nodes)).meta["val"].shape]
    for source, rows, dims in [
        (program, 4, {"batch": 4, "length": 7}),
        (program, 1, dict(zip(symbols, (1, 7), strict=True))),
        (tmp_path / "pair.pt2", 5, {"y_dim0": 10, "x_dim1": 7}),
    ]:
        inputs = torch.randn(rows, 7), torch.randn(2 * rows)
        models.assert_same(models.run(source, inputs, dims=dims), model(*inputs))


def test_sizes_that_do_not_fit_are_refused(exported):
    for dims, message in [
        ({"batch": 2}, "without a value: 'length'.*--dim length=2"),
        ({"rows": 2}, "no symbolic size 'rows'. It has: 'batch', 'length'"),
        ({"batch": 17, "length": 4}, "'batch' from . to 16, so it cannot be 17"),
        ({"batch": 2, "length": 3}, "'length' of 4 or more"),
        ({"y_dim0": 5}, "cannot be 5"),
        ({"batch": 2, "y_dim0": 6}, "make it 4"),
        ({"batch": 2.0}, "whole number"),
    ]:
        with pytest.raises(tw.TunewrightError, match=message):
            tw.load(exported[1], dims)


def test_a_branch_that_tracing_took_holds_for_the_sizes_given(models, torch, tmp_path):
    class Even(torch.nn.Module):
        def forward(self, x):
            y = x + 1 if x.shape[0] % 2 == 0 else x - 1
            return torch.cond(x.shape[0] > 5, torch.sin, torch.cos, (y,))

    program = torch.export.export(Even(), (torch.randn(4),), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    torch.export.save(program, tmp_path / "even.pt2")
    x = torch.randn(6)
    # A file has no names for its sizes, but here only one can be meant.
    models.assert_same(models.run(tmp_path / "even.pt2", x, dims={"batch": 6}), torch.sin(x + 1))
    for source in (program, tmp_path / "even.pt2"):
        with pytest.raises(tw.TunewrightError, match="not exported for these sizes"):
            tw.load(source, {"x_dim0": 5})
