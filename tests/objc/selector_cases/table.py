"""What a case is, and how a program in PyObjC's spelling runs one.

A family's `cases()` yields `case(selector, *arguments, gives=...)`. The selector lacks its `name:`.
With square brackets it is two selectors: with all that they hold, and with none. Among the
arguments, an array is fed to a placeholder; plain integers where the selector takes a tensor are
a twin's parameter; and a function is called with the `Program`, which a block gets first.
"""

import json
import re
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from oracle import assert_close

from stitchwork.objc import MetalPerformanceShadersGraph as G

INVENTORY = json.loads((Path(__file__).parents[1] / "mpsgraph.json").read_text())
ENUMS = INVENTORY["enums"]
SELECTORS = {
    method["selector"].removesuffix("name:"): method
    for method in INVENTORY["classes"]["MPSGraph"]["methods"]
    if method["family"] != "graph" and not method["metal_only"]
}
_INTEGERS = [f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
CODES = {
    np.dtype(name.lower()): ENUMS[f"MPSDataType{name}"]
    for name in ["Bool", "BFloat16", "Float16", "Float32", *_INTEGERS]
} | {np.dtype("complex64"): ENUMS["MPSDataTypeComplexFloat32"]}
DTYPES = {code: dtype for dtype, code in CODES.items()}
NAN, INF = float("nan"), float("inf")


def code(dtype):
    return CODES[np.dtype(dtype)]


def enum(prefix):
    """Apple's constants that start so, by the rest of their names."""
    start = f"MPSGraph{prefix}"
    return {name.removeprefix(start): n for name, n in ENUMS.items() if name.startswith(start)}


LAYOUTS = enum("TensorNamedDataLayout")
f32, i32 = partial(np.array, dtype=np.float32), partial(np.array, dtype=np.int32)


def descriptor(kind, **properties):
    made = getattr(G, f"MPSGraph{kind}Descriptor").alloc().init()
    for name, value in properties.items():
        getattr(made, f"set{name[0].upper()}{name[1:]}_")(value)
    return made


def in_torch(function, *arrays):
    """In float64."""
    return function(*(torch.tensor(x, dtype=torch.float64) for x in arrays)).numpy()


def pulled_back(function, gradient, *arrays):
    """PyTorch's gradient for each of the arrays."""
    xs = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in arrays]
    seed = torch.tensor(gradient, dtype=torch.float64)
    return [x.numpy() for x in torch.autograd.grad(function(*xs), xs, seed)]


def transposed(x, source, target):
    """From one layout to another."""
    return np.transpose(x, [source.index(letter) for letter in target])


@dataclass(frozen=True)
class Case:
    selector: str
    arguments: tuple
    gives: Any
    """An array or a list of them, in which float64 stands for Float32; or a check of the results."""
    then: Any = None
    """From the program and what the selector returned, the tensors to compare."""
    static: bool = True
    """Whether static operands give a static shape."""
    needs_rank: bool = False

    def __str__(self):
        shown = (f"{x.dtype}{list(x.shape)}" if hasattr(x, "ndim") else x for x in self.arguments)
        return f"{self.selector} of {', '.join(map(str, shown))}"


def case(pattern, *arguments, **expectations):
    selectors = dict.fromkeys(re.sub(r"\[(.*?)\]", kept, pattern) for kept in ("", r"\1"))
    return [Case(selector, arguments, **expectations) for selector in selectors]


@dataclass(frozen=True)
class Style:
    """One of the ways in which programs pass the same things."""

    shapes: str = "static"
    feeds_twins: bool = False
    """As Int64 of shape [1], and not as constant Int32 scalars."""
    boxes: bool = False
    """NSArray of NSNumber, integers for Booleans, and negative axes as unsigned ones."""


class Program:
    def __init__(self, style=None):
        self.style, self.graph, self.feeds = style or Style(), G.MPSGraph.alloc().init(), {}
        self.device = G.MPSGraphDevice.deviceWithMTLDevice_(G.MTLCreateSystemDefaultDevice())
        self.callables = None
        self.kept = {}
        """For a case's functions to share."""

    def __call__(self, selector, *arguments):
        """The result of a selector, given arguments as a case has them."""
        return self.send(selector, *self.converted(selector, arguments))

    def send(self, selector, *arguments):
        whole = SELECTORS[selector]["selector"]
        name = [None] * (whole != selector)
        return getattr(self.graph, whole.replace(":", "_"))(*arguments, *name)

    def converted(self, selector, arguments):
        kinds = SELECTORS[selector]["args"][: selector.count(":")]
        return [self._argument(x, *kind) for x, kind in zip(arguments, kinds, strict=True)]

    def _argument(self, value, name, kind):
        if "fn(" in kind:
            return value and partial(value, self)
        if callable(value):
            return value(self)
        if kind.startswith("Tensor"):
            if isinstance(value, int | list):
                return self._twin(value)
            return self.fed(value) if isinstance(value, np.ndarray) else value
        if kind == "list[Tensor]":
            value = [self._argument(x, name, "Tensor") for x in value]
        if not self.style.boxes:
            return value
        if isinstance(value, list):
            boxed = (G.NSNumber.numberWithInt_(x) if type(x) is int else x for x in value)
            return G.NSArray.arrayWithArray_(boxed)
        if kind == "int" and re.search("axis|dimension", name, re.IGNORECASE):
            return value % 2**64
        return int(value) if kind == "bool" else value

    def _twin(self, value):
        if self.style.feeds_twins:
            return self.fed(np.array(value, np.int64, ndmin=1), "static")
        return self.constant(i32(value))

    def constant(self, x):
        return self.graph.constantWithData_shape_dataType_(x.tobytes(), x.shape, code(x.dtype))

    def variable(self, x, key="variable"):
        """The same one each time in a case."""
        if key not in self.kept:
            self.kept[key] = self(
                "variableWithData:shape:dataType:", x.data, x.shape, code(x.dtype)
            )
        return self.kept[key]

    def fed(self, x, shapes=None):
        declared = {"static": x.shape, "dynamic": [-1] * x.ndim, "unranked": None}
        shape = declared[shapes or self.style.shapes]
        tensor = self.graph.placeholderWithShape_dataType_name_(shape, code(x.dtype), None)
        return self.feed(tensor, x)

    def feed(self, tensor, x):
        data = G.MPSGraphTensorData.alloc().initWithDevice_data_shape_dataType_
        self.feeds[tensor] = data(self.device, x.tobytes(), x.shape, code(x.dtype))
        return tensor

    def after(self, operations, x):
        """The value of `x` once the operations have run."""
        return self(
            "controlDependencyWithOperations:dependentBlock:",
            operations,
            lambda p: [p("identityWithTensor:", x)],
        )

    def run(self, tensors, operations=None):
        settings = G.MPSGraphExecutionDescriptor.new()
        settings.setWaitUntilCompleted_(True)
        settings.setCompilationDescriptor_(descriptor("Compilation", callables=self.callables))
        run = self.graph.runAsyncWithFeeds_targetTensors_targetOperations_executionDescriptor_
        results = run(self.feeds, tensors, operations, settings)
        return [_array(results[y]) for y in tensors]

    def build(self, case):
        """The tensors that a case is judged by."""
        style, self.kept = self.style, {}
        if case.needs_rank and style.shapes == "unranked":
            self.style = replace(style, shapes="dynamic")
        result = self(case.selector, *case.arguments)
        if SELECTORS[case.selector]["returns"] == "list[Tensor]":
            assert isinstance(result, G.NSArray)
        result = case.then(self, result) if case.then else result
        self.style = style
        return list(result) if isinstance(result, list) else [result]


def _array(data):
    array = np.empty(data.shape(), DTYPES[data.dataType()])
    data.mpsndarray().readBytes_strideBytes_(array, None)
    return array


def check(cases, style):
    """All in one graph."""
    program = Program(style)
    built = [_noting(case, program.build, case) for case in cases]
    results = iter(program.run([y for tensors in built for y in tensors]))
    for case, tensors in zip(cases, built, strict=True):
        _noting(case, _compare, case, style, tensors, [next(results) for _ in tensors])


def _noting(case, function, *arguments):
    try:
        return function(*arguments)
    except Exception as error:
        error.add_note(f"in {case}")
        raise


def _compare(case, style, tensors, results):
    for tensor, result in zip(tensors, results, strict=True):
        assert tensor.dataType() == code(result.dtype)
        if case.static and style.shapes == "static" and not style.feeds_twins:
            assert tensor.shape() == result.shape, f"the static shape is {tensor.shape()}"
        elif tensor.shape() is not None:
            assert all(n in (-1, m) for n, m in zip(tensor.shape(), result.shape, strict=True))
    if callable(case.gives):
        case.gives(*results)
        return
    wanted = case.gives if isinstance(case.gives, list) else [case.gives]
    assert len(results) == len(wanted)
    for result, expected in zip(results, map(np.asarray, wanted), strict=True):
        narrowed = {"float64": "float32", "complex128": "complex64"}
        assert result.dtype == narrowed.get(expected.dtype.name, expected.dtype), result.dtype
        if result.dtype.kind == "c":
            result, expected = (np.stack([z.real, z.imag]) for z in (result, expected))
        assert_close(result, expected)
