import torch

import stitchwork as sw
from op_cases.table import N, case, normal


def planar(z):
    return torch.cat([z.real, z.imag], -1)


def transformed(name, x, axes, inverse, scaling, **options):
    """PyTorch has each real transform with one sign only; conjugating gives the other."""
    if not x.numel():  # It refuses an empty batch.
        return transformed(
            name, torch.cat([x, x.new_ones(1, *x.shape[1:])]), axes, inverse, scaling, **options
        )[:0]
    norms = {"none": "backward", "size": "forward", "unitary": "ortho"}
    if name == "irfftn":
        norms |= {"none": "forward", "size": "backward"}
    flips = inverse != (name == "irfftn")
    y = getattr(torch.fft, name)(x.conj() if flips else x, dim=axes, norm=norms[scaling], **options)
    return y.conj() if flips else y


for axes, inverse, scaling in [
    ((-1,), False, "none"),
    ((2, 0), True, "size"),
    ((3, 1, 0, 2), False, "unitary"),
]:
    label = f"over {axes}{' inverse' * inverse} {scaling}"
    options = {"axis": axes, "inverse": inverse, "scaling": scaling}
    shape = (N, 38) if len(axes) == 1 else (5, 3, 6, 19)
    case(
        f"fft {label}",
        lambda a, b, o=options: sw.planar(sw.fft(sw.complex(a, b), **o)),
        lambda a, b, o=options: planar(transformed("fftn", torch.complex(a, b), *o.values())),
        normal(*shape),
        normal(*shape),
        order=2 if len(axes) == 1 else int(len(axes) == 2),
    )
    case(
        f"rfft {label}",
        lambda x, o=options: sw.planar(sw.rfft(x, **o)),
        lambda x, o=options: planar(transformed("rfftn", x, *o.values())),
        normal(*shape),
        order=2 if len(axes) == 1 else int(len(axes) == 2),
    )
    odd = scaling != "none"
    lengths = [*(shape[k] for k in axes[:-1]), 2 * (shape[axes[-1]] - 1) + odd]
    case(
        f"irfft {label}",
        lambda a, b, o=options, odd=odd: sw.irfft(sw.complex(a, b), odd=odd, **o),
        lambda a, b, o=options, s=lengths: transformed(
            "irfftn", torch.complex(a, b), *o.values(), s=s
        ),
        normal(*shape),
        normal(*shape),
        order=2 if len(axes) == 1 else int(len(axes) == 2),
    )

case(
    "fft of a real tensor, by ifft",
    lambda x: sw.planar(sw.ifft(x, axis=1)),
    lambda x: planar(transformed("fftn", x, (1,), True, "size")),
    normal(N, 97, 2),
)
