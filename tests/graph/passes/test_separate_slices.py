from tests.graph.models import Model, kernel_operators


def shared_slice():
    model = Model()
    piece = model.apply("slice", model.input("x", (3, 8)), starts=(0, 4))
    return model, piece, [model.apply("exp", piece), model.apply("softmax", piece)]


def test_each_reader_reads_through_the_slice():
    model, _, readers = shared_slice()
    assert kernel_operators(model.returning(*readers)) == ["slice+exp", "slice+softmax"]


def test_a_slice_that_is_returned_is_copied_once():
    model, piece, readers = shared_slice()
    assert kernel_operators(model.returning(piece, *readers)) == ["slice", "exp", "softmax"]
