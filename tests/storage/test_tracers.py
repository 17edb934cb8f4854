import torch
from torch import nn

from intarsia.storage.tracing.tracers import recorded_graph


class Tiny(nn.Module):
    def __init__(self, finish=lambda logits: logits):
        super().__init__()
        self.conv = nn.Conv2d(3, 2, 3, padding=1)
        self.norms = nn.Sequential(nn.BatchNorm2d(2), nn.BatchNorm2d(2))
        self.finish = finish

    def forward(self, image):
        return [self.finish(self.norms(self.conv(image)))]


def recorded(module):
    torch.manual_seed(0)
    return recorded_graph(module.eval(), torch.zeros(2, 3, 10, 14), torch.randn(1, 3, 12, 8))


def test_a_recording_keeps_every_weight_under_its_own_name():
    module = Tiny()
    graph = recorded(module).graph
    wanted = {name for name in module.state_dict() if not name.endswith("num_batches_tracked")}
    assert {initializer.name for initializer in graph.initializer} == wanted
    assert [value.name for value in graph.input] == ["image"]


def test_a_network_that_branches_on_a_size_is_not_recorded():
    # Both examples take the same branch, so only larger images would show the fault.
    assert recorded(Tiny(lambda logits: -logits if logits.shape[2] > 100 else logits)) is None


def test_a_recording_that_differs_from_the_network_is_dropped():
    assert recorded(Tiny(lambda logits: -logits if torch.jit.is_tracing() else logits)) is None


def test_a_recording_that_takes_a_weight_for_a_constant_is_dropped():
    module = Tiny()
    weight = module.conv.weight.detach()  # the recorder does not know it for the weight, whose changes it shares
    module.finish = lambda logits: logits * weight[:, :1, :1, :1].transpose(0, 1)
    assert recorded(module) is None


def test_a_layer_that_cannot_be_recorded_prints_nothing(capfd):
    assert recorded(Tiny(lambda logits: torch.special.bessel_j0(logits))) is None
    assert capfd.readouterr() == ("", "")
