import gc
import weakref

import pytest

import tunewright as tw
from tunewright.api import compiling

pytestmark = pytest.mark.slow


@pytest.fixture
def compiled(torch, monkeypatch):
    """Weak references to the executables that the backend makes."""
    torch.compiler.reset()
    made, compile = [], compiling.compile

    def recording(*arguments, **options):
        made.append(weakref.ref(executable := compile(*arguments, **options)))
        return executable

    monkeypatch.setattr(compiling, "compile", recording)
    with torch.no_grad():
        yield made


@pytest.mark.parametrize("dynamic", [None, True])
def test_each_new_shape_compiles_once(compiled, models, torch, dynamic):
    model = models.Network()
    fast = torch.compile(model, backend="tunewright", dynamic=dynamic)
    for rows, count in [(3, 1), (3, 1), (5, 2), (7, 3), (5, 3)]:
        x = torch.randn(rows, 8)
        torch.testing.assert_close(fast(x), model(x))
        assert len(compiled) == count


def test_records_of_the_exported_model_are_found(compiled, models, torch, tmp_path):
    model, x = models.Network(), torch.randn(3, 8)
    options = {"db": tmp_path / "tuned.db", "threads": 1, "strict": True}
    fast = torch.compile(model, backend="tunewright", options=options)
    with pytest.raises(tw.TunewrightError, match="No tuning record"):
        fast(x)
    tw.tune(models.export(model, x), trials=4, threads=1, db=options["db"])
    torch.testing.assert_close(fast(x), model(x))
    assert len(compiled[0]().input_names) == 1


def test_inputs_and_outputs_are_not_copied(compiled, torch, monkeypatch):
    seen, run = [], tw.Executable.run

    def watched(self, inputs):
        outputs = run(self, inputs)
        seen.extend(array.ctypes.data for array in (*inputs.values(), *outputs))
        return outputs

    monkeypatch.setattr(tw.Executable, "run", watched)
    x, fast = torch.randn(4, 8), torch.compile(lambda x: x * 2, backend="tunewright")
    first = fast(x)
    assert seen == [x.data_ptr(), first.data_ptr()]
    fast(x + 1)
    torch.testing.assert_close(first, x * 2)


def test_changed_weights_are_packed_again(compiled, models, torch):
    model, x = models.Network(), torch.randn(3, 8)
    fast = torch.compile(model, backend="tunewright")
    changes = [
        lambda: None,
        lambda: model.second.weight[1, 1:].add_(1),
        lambda: model.first.weight.data.mul_(2),
        lambda: model.load_state_dict(models.Network().state_dict()),
        lambda: setattr(model.first.bias, "data", torch.randn(24)),
        lambda: setattr(model.second, "weight", torch.nn.Parameter(torch.randn(4, 24))),
        lambda: model.gain.neg_(),
    ]
    for count, change in enumerate(changes, 1):
        change()
        torch.testing.assert_close([fast(x), fast(x)], [model(x)] * 2)
        assert len(compiled) == count


def test_modules_of_one_class_keep_their_own_weights_while_they_live(compiled, models, torch):
    pair, x = [models.Network(), models.Network()], torch.randn(3, 8)
    for number in (0, 1, 0, 1):
        torch.testing.assert_close(torch.compile(pair[number], backend="tunewright")(x), pair[number](x))
    pair.pop()
    gc.collect()
    assert [executable() is not None for executable in compiled] == [True, False]


def test_writes_reach_inputs_and_buffers_and_views_stay_views(compiled, models, torch):
    def function(x):
        x[0].fill_(1)
        y = x * 2
        return x[1], y, y.t()

    x, expected = torch.zeros(2, 3), torch.tensor([[1.0] * 3, [5.0] * 3])
    row, y, turned = torch.compile(function, backend="tunewright")(x)
    row.fill_(5)
    turned[:, 1] = 10
    torch.testing.assert_close((x, y), (expected, expected * 2))
    counter = torch.compile(models.Counter(), backend="tunewright")
    assert [counter(torch.ones(())).item() for _ in range(3)] == [1, 2, 3]
    assert len(compiled) == 2


def test_numbers_strides_half_types_and_inference_mode(compiled, torch):
    fast = torch.compile(lambda x, gain, count: x[:count] * gain, backend="tunewright")
    with torch.inference_mode():
        for gain, count in [(0.5, 2), (2.0, 3), (4.0, 3), (4.0, 2)]:
            x = torch.randn(5, 4).bfloat16().t()
            torch.testing.assert_close(fast(x, gain, count), x[:count] * gain)


def test_the_fused_layers_of_torch_nn(compiled, torch):
    settings = [{}, {"norm_first": True, "activation": "gelu"}]
    first, second = (torch.nn.TransformerEncoderLayer(8, 2, 12, batch_first=True, **each).eval() for each in settings)
    for parameter in (*first.parameters(), *second.parameters()):
        parameter.normal_(0, 0.5)

    def function(x, padding, future):
        y = second(first(x, src_key_padding_mask=padding), future)
        return first.self_attn(y, y, y, padding), second.self_attn(y, y, y, need_weights=False)[0]

    inputs = torch.randn(2, 3, 8), torch.arange(3) > torch.tensor([[2], [1]]), torch.ones(3, 3).triu(1).bool()
    torch.testing.assert_close(
        torch.compile(function, backend="tunewright", fullgraph=True)(*inputs), function(*inputs)
    )


def test_gradients_are_refused_when_they_are_asked_for(compiled, models, torch):
    model, x = models.Network(), torch.randn(3, 8)
    with torch.enable_grad():
        y = torch.compile(model, backend="tunewright")(x)
        torch.testing.assert_close(y, model(x))
        with pytest.raises(tw.TunewrightError, match="for inference"):
            y.sum().backward()


def test_nothing_runs_eagerly_in_silence(compiled, models, torch):
    x = torch.rand(3)
    model = torch.nn.Sequential(torch.nn.Linear(3, 3), models.Function(torch.lgamma))
    with torch._dynamo.config.patch(suppress_errors=True), pytest.raises(tw.TunewrightError, match=r"lgamma.*'1'"):
        torch.compile(model, backend="tunewright")(x)
    with pytest.warns(UserWarning, match="runs in eager PyTorch"):
        found = torch.compile(lambda x: x + 1 if x.sum() > 0 else x, backend="tunewright")(x)
    torch.testing.assert_close(found, x + 1)
    with pytest.raises(tw.TunewrightError, match="does not take 'thread'"):
        torch.compile(lambda x: x + 2, backend="tunewright", options={"thread": 1})(x)
