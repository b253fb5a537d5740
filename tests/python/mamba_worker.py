"""One of two processes: DDP, FSDP2 and tensor parallelism, each against one process that holds everything."""

import copy
import datetime
import itertools
import sys

import torch.distributed as dist
from torch.distributed import fsdp
from torch.distributed.device_mesh import init_device_mesh

import kiln
import torch
from mamba_oracle import TF32, assert_near
from mamba_ssm import Mamba, Mamba2
from mamba_ssm.distributed.distributed_utils import all_gather, all_reduce, reduce_scatter
from mamba_ssm.utils.generation import InferenceParams


def own(tensor, axis=0):
    return tensor.chunk(2, axis)[dist.get_rank()]


def gradients(model, x):
    model(x).square().mean().backward()
    return [parameter.grad for parameter in model.parameters()]


def check_data_parallel(device, tolerance):
    model = torch.nn.Sequential(Mamba(16, 4), Mamba2(16, 4, headdim=8)).to(device)
    x = torch.randn(4, 11, 16).to(device)
    expected = gradients(copy.deepcopy(model), x)
    replicated = gradients(torch.nn.parallel.DistributedDataParallel(copy.deepcopy(model)), own(x))
    for whole, from_ddp in zip(expected, replicated):
        assert_near(from_ddp, whole, tolerance)
    if not hasattr(fsdp, "fully_shard"):  # PyTorch has it from 2.6
        return
    mesh = init_device_mesh(device, (2,))
    for module in (*model, model):
        fsdp.fully_shard(module, mesh=mesh)
    for whole, from_fsdp in zip(expected, gradients(model, own(x))):
        assert_near(from_fsdp.to_local(), own(whole), tolerance)


def share_of(name, tensor):
    """This process's part of a parameter of Mamba2(16, 4, headdim=8, ngroups=2)."""
    if name.startswith("out_proj"):
        return own(tensor, 1) if name.endswith("weight") else tensor
    parts = {"in_proj": [32, 32, 8, 8, 4], "conv1d": [32, 8, 8]}.get(name.partition(".")[0], len(tensor))
    return torch.cat([own(part) for part in tensor.split(parts)])


def check_tensor_parallel(device, tolerance, sequence_parallel, is_fused):
    settings = {"headdim": 8, "ngroups": 2, "bias": True, "use_mem_eff_path": is_fused, "layer_idx": 0}
    whole, x = Mamba2(16, 4, **settings).to(device), torch.randn(2, 11, 16).to(device).requires_grad_()
    with torch.random.fork_rng(devices=[]):  # only the first process draws a bias
        part = Mamba2(16, 4, **settings, process_group=dist.group.WORLD, sequence_parallel=sequence_parallel)
    part.to(device).load_state_dict(
        {name: share_of(name, whole.get_parameter(name)) for name in part.state_dict()}
    )
    rows = own if sequence_parallel else torch.clone

    expected = whole(x)
    expected.square().sum().backward()
    tokens = rows(x.detach().flatten(0, 1)).requires_grad_()
    out = part(tokens, seqlen=11)
    out.square().sum().backward()
    assert_near(out, rows(expected.flatten(0, 1)), tolerance)
    assert_near(tokens.grad, rows(x.grad.flatten(0, 1)), tolerance)
    for name, parameter in part.named_parameters():
        assert_near(parameter.grad, share_of(name, whole.get_parameter(name).grad), tolerance, name)

    with torch.no_grad():
        params = InferenceParams(11, 2)
        part(rows(x[:, :10]), inference_params=params)
        params.seqlen_offset = 10
        assert_near(part(rows(x[:, 10:]), inference_params=params), rows(expected[:, 10:]), tolerance)


def check_compiled_collectives(device):
    # gloo crashes in a compiled gather of CUDA tensors (PyTorch's issue 152645). A scatter's gradient is one.
    for collective, copies, place in (
        (all_gather, 2, "cpu"),
        (reduce_scatter, 1, "cpu"),
        (all_reduce, 1, device),
    ):
        x = torch.ones(2, device=place, requires_grad=True)
        torch.compile(lambda x, f=collective: f(3 * x, dist.group.WORLD), backend="aot_eager")(
            x
        ).sum().backward()
        assert x.grad.tolist() == [3 * copies] * 2


if __name__ == "__main__":
    device, store, rank = sys.argv[1:]
    kiln.configure("kiln", "fallback", "error")
    dist.init_process_group("gloo", store, datetime.timedelta(seconds=120), 2, int(rank))
    if device == "cuda":
        torch.cuda.set_device(0)
    torch.manual_seed(0)
    tolerance = 3 * TF32 if device == "cuda" else 1e-4
    check_data_parallel(device, tolerance)
    for options in itertools.product([False, True], repeat=2):
        check_tensor_parallel(device, tolerance, *options)
    check_compiled_collectives(device)
    dist.destroy_process_group()
    print("agrees")
